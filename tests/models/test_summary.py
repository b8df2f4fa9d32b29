"""The text summary has the figures that statsmodels prints, in R's layout."""

import re

import numpy as np
import statsmodels.api as sm
from pytest import approx

from betahat_models import fit
from betahat_models.evaluation.summary import summary_text
from tests.models.samples import classification, regression


def summary(*data, **options):
    return summary_text("m:1", fit(*data, **options).report(), "A verdict.")


def numbers_after(label, text):
    line = next(line for line in text.splitlines() if line.strip().startswith(label))
    return [float(number) for number in re.findall(r"-?\d+\.?\d*(?:e[-+]\d+)?", line.split(label)[1])]


def test_a_linear_summary_reads_like_summary_lm():
    X, y = regression(30)
    peer, text = sm.OLS(y, sm.add_constant(X)).fit(), summary(X, y, penalty=0)
    assert re.search(r"Estimate +Std\. Error +t value +Pr\(>\|t\|\)", text)
    row = [peer.params[1], peer.bse[1], peer.tvalues[1], peer.pvalues[1], *peer.conf_int()[1]]
    assert numbers_after("x0", text) == approx(row, rel=5e-3)
    assert numbers_after("F-statistic:", text) == approx([peer.fvalue, 4, 25, peer.f_pvalue], rel=1e-3)
    assert numbers_after("Residual standard error:", text) == approx([np.sqrt(peer.scale), 25], rel=1e-3)


def test_a_logistic_summary_reads_like_summary_glm():
    X, y = classification()
    peer, text = sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit(), summary(X, y, penalty=0)
    assert numbers_after("Null deviance:", text) == approx([peer.null_deviance, 199], rel=1e-4)
    assert numbers_after("Residual deviance:", text) == approx([peer.deviance, 195], rel=1e-4)
    assert numbers_after("x3", text)[-3:] == approx(np.exp([peer.params[4], *peer.conf_int()[4]]), rel=1e-3)


def test_the_odds_ratio_of_one_dollar_keeps_its_digits():
    X, y = classification()
    X[:, 3] *= 30
    slope = sm.Logit(y, sm.add_constant(X)).fit(disp=0).params[4]
    assert numbers_after("x3", summary(X, y, penalty=0))[-3] - 1 == approx(slope, rel=0.05)


def test_softmax_has_a_table_for_each_class_but_the_reference():
    text = summary(*classification(classes=3), penalty=0, reference_class=1)
    assert re.findall(r"Coefficients for (\d):", text) == ["0", "2"]
    assert "Reference class: 1" in text
