"""A published score is imported and validated, challenged in the shadow, and replaced on the evidence."""

import numpy as np
import pandas as pd
from pytest import approx
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from betahat import Client
from tests.integration.checks import eventually, warning_codes

PUBLISHED = {
    "family": "logistic",
    "classes": [0, 1],
    "levels": {"ward": ["day", "acute"]},
    "coefficients": {"(intercept)": -3.5, "age": 0.04, "ward=acute": 0.83},
}


def admissions(count, seed):
    """Here a marker matters too, which the published score does not have."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "age": random.normal(60, 12, count).round(1),
            "ward": random.choice(["day", "acute"], count),
            "marker": random.standard_normal(count).round(3),
        }
    )
    return rows.assign(readmitted=random.binomial(1, expit(published_score(rows) + rows.marker)))


def published_score(rows):
    return -3.5 + 0.04 * rows.age + 0.83 * (rows.ward == "acute")


def test_import_validate_challenge_shadow_compare_and_promote(client):
    local, live = admissions(1200, 0), admissions(1500, 1)
    with Client(str(client.base_url)) as api:
        imported = api.import_equation("readmission", PUBLISHED)
        assert imported["calibration"] is None and "not_validated" in warning_codes(imported)

        validated = api.recalibrate("readmission:1", local, target="readmitted", calibrate="none")
        assert validated["metrics"]["validation"]["auc"] == approx(
            roc_auc_score(local.readmitted, published_score(local))
        )
        assert validated["calibration"]["row_count"] == 1200
        api.set_alias("readmission", "production", 2)

        assert api.fit(local, model="readmission", target="readmitted")["version"] == 3
        # The local rows fitted the challenger, and only measured the score.
        unfair = api.compare(["readmission:1", "readmission:2", "readmission:3"], local)
        assert [each["trained_on_rows"] for each in unfair["models"]] == [None, None, True]
        assert (unfair["status"], unfair["better"]) == ("training_rows", None)

        api.set_shadow("readmission", 3)
        served = api.predict_proba(live.drop(columns="readmitted"), model="readmission", record=True)
        risks = np.array(served["probabilities"])[:, 1]
        assert served["version"] == 2 and risks == approx(expit(published_score(live)))
        eventually(lambda: api.shadow("readmission")["recorded_count"] == 1500)

        rivals = ["readmission@production", "readmission:3"]
        api.outcomes(ids=served["ids"][:15], y=live.readmitted[:15], model="readmission")
        assert api.compare(rivals, source="outcomes")["better"] is None
        api.outcomes(ids=served["ids"][15:], y=live.readmitted[15:], model="readmission")
        decided = api.compare(rivals, source="outcomes")
        assert (decided["better"], decided["row_count"], decided["warnings"]) == ("readmission:3", 1500, [])
        challenger = np.array(api.predict_proba(live, model="readmission:3")["probabilities"])[:, 1]
        gain = log_loss(live.readmitted, challenger) - log_loss(live.readmitted, risks)
        assert (decided["differences"][0]["metric"], decided["differences"][0]["estimate"]) == (
            "log_loss",
            approx(gain),
        )

        api.set_alias("readmission", "production", 3, expected_version=2)
        api.delete_shadow("readmission")
        assert api.predict_proba(live[:1], model="readmission")["version"] == 3
