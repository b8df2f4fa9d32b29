"""Several versions' records of the same ids, read row for row."""

import numpy as np
import pytest

from betahat.operations import recording, scoring, training
from betahat.operations.data import Data
from betahat.operations.monitoring import paired_histories
from betahat.operations.provenance import Sent
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat_models.core.errors import OptionError
from betahat_models.options import FitOptions, OutcomeOptions, PredictOptions, SpanOptions
from betahat_models.tables import Table

RNG = np.random.default_rng(0)
X = RNG.normal(size=600)
GRADES = np.array(["low", "mid", "high"])[np.digitize(X + RNG.normal(size=600), [-0.5, 0.5])]


@pytest.fixture
def service(store, tmp_path):
    opened = Service.open(Settings(data_dir=tmp_path, **store))
    yield opened
    opened.database.close()


def fit(service, y, **options):
    training.fit(service, "m", Data(Table.of({"x": X}), y), FitOptions.of({"penalty": 0, **options}), Sent())


def record(service, reference, rows):
    table = Table.of({"id": rows, "x": X[rows]})
    options = PredictOptions(record=True, id_column="id")
    return scoring.predict(service, reference, Data(table), options, True)[0]["probabilities"]


def test_only_shared_ids_are_paired_and_an_outcome_that_one_version_holds_serves_both(service):
    fit(service, GRADES)
    fit(service, GRADES, family="ordinal", classes=["low", "mid", "high"])
    record(service, "m:1", np.arange(500))
    recording.add_outcomes(service, "m", Data(y=GRADES[:400]), OutcomeOptions(ids=list(range(400))))
    record(service, "m:2", np.arange(599, 99, -1))
    models = [service.model("m:2"), service.model("m:1")]
    assert models[0].state.outcome.classes != models[1].state.outcome.classes
    for model, history in zip(models, paired_histories(service, models, SpanOptions()), strict=True):
        probabilities = np.exp(history.scores) / np.exp(history.scores).sum(axis=1, keepdims=True)
        assert probabilities == pytest.approx(record(service, f"m:{model.version.version}", np.arange(100, 500)))
        labels = np.array(model.state.outcome.classes)[history.labelled.outcomes.astype(int)]
        assert labels.tolist() == GRADES[100:400].tolist()


def test_versions_that_predict_different_things_are_not_paired(service):
    fit(service, GRADES)
    fit(service, X + RNG.normal(size=600))
    with pytest.raises(OptionError, match="and the other a number"):
        paired_histories(service, [service.model("m:1"), service.model("m:2")], SpanOptions())
