"""`betahat_models.fit` beside scikit-learn, glum and statsmodels, at equal accuracy."""
