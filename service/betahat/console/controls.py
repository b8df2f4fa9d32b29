"""What the pages call the API's options, so that a message can name the control that sets one."""

LABELS = {
    # How a file is read
    "sheet": "Worksheet",
    "header": "Line of the header",
    "delimiter": "Delimiter",
    "quoting": "Quoting",
    "decimal": "Decimal sign",
    "date_format": "Dates",
    "encoding": "Encoding",
    "text": "Columns to keep as text",
    # A fit
    "model": "Name of the model",
    "target": "Column of true values",
    "positive_class": "Give the probability of",
    "family": "Kind of model",
    "link": "Link",
    "trials": "Column of trials",
    "classes": "Order of the grades",
    "event": "Column of events",
    "horizon": "Horizon",
    "exposure": "Column of exposure",
    "offset": "Column of offsets",
    "tweedie_power": "Tweedie power",
    "penalty": "Penalty",
    "l1_ratio": "Share of lasso",
    "splines": "Curves",
    "interactions": "Interactions",
    "binned": "Steps",
    "increasing": "May only raise the score",
    "decreasing": "May only lower the score",
    "calibrate": "Repair of the probabilities",
    "threshold": "Threshold",
    "missing": "Gaps",
    "bad_cells": "Cells that cannot be read",
    "folds": "Folds of validation",
    "bootstrap": "Bootstrap resamples",
    "time": "Column of time",
    "groups": "Column of groups",
    "weights": "Column of weights",
    "weight_kind": "Kind of weights",
    "missing_values": "Cells that mean a gap",
    # Scores
    "id_column": "Column of ids",
    "time_column": "Column of dates",
    "above": "More than",
    "record": "Record the scores",
    "reasons": "Strongest reasons",
    "coverage": "Coverage",
    "probabilities": "Columns of probabilities",
    "confidence": "Confidence",
    "base_score": "Base score",
    "base_odds": "Base odds",
    "points_to_double": "Points to double",
    # An equation
    "levels": "Levels",
    "fills": "Fills for gaps",
    "types": "Types",
    "cutpoints": "Cut points, of grades",
    "theta": "θ, of a negative binomial",
    "baseline_survival": "Baseline survival",
    "baseline_risk": "Baseline risk",
    # Outcomes and comparisons
    "by": "Column of segments",
    "metric": "Metric of the verdict",
    "since": "Predictions since",
    "until": "Predictions before",
    "default_outcome": "Default outcome",
    "outcome_days": "Days until it holds",
    "overwrite": "Outcomes already stored",
    "prevalence": "Prevalence",
}
"""The label of each option's control. An option of a fit that has none is typed under "Other options"."""

CHOICES = {
    "overwrite=true": "replace them",
    "record=true": "yes",
    "record=false": "no",
    "splines=auto": "where they help",
    "splines=all": "in every number",
}
"""What a menu shows for a value, where that is not the value itself."""

BESIDE_A_COLUMN = {
    "exclude": "Leave out",
    "categorical": "Read as: categories",
    "numeric": "Read as: number",
    "free_text": "Read as: words",
}
"""The controls that each column has, for the options that list columns."""
