"""Operations that add a version. They import the mathematics late, since a server leaves that to its children."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from betahat.errors import NotFoundError
from betahat.formats import ReadOptions, read
from betahat.operations.data import Data, row_source
from betahat.operations.jobs import finish_job, with_retries
from betahat.operations.monitoring import recalibrated_on_outcomes
from betahat.operations.provenance import Sent, hash_of, provenance
from betahat.operations.registry import Loaded, parse_name
from betahat.operations.service import Service
from betahat.store.versions import Version, add_version
from betahat.workers.child import PARENT
from betahat_models.core.declared import Options
from betahat_models.core.errors import Notice, within
from betahat_models.model import artifact
from betahat_models.model.predictor import ModelState
from betahat_models.options import FitOptions, RecalibrateOptions, RepairOptions
from betahat_models.tables import Table

SAVING = "saving"
"""The last stage, which the time limit does not cut short."""
_MADE = 0.95

_EXAMPLES: dict[str, dict[str, Any]] = {
    "wdbc": {"target": "diagnosis", "positive_class": "M"},
    "diabetes": {"target": "progression"},
    "iris": {"target": "species"},
}


def fit(service: Service, model: str | None, data: Data, options: FitOptions, sent: Sent) -> dict[str, Any]:
    from betahat_models.fitting.fit import fit_table
    from betahat_models.solvers.solution import REPEATABLE, TIGHT

    name, progress = parse_name(model), within(service.progress, 0, _MADE)
    accuracy = TIGHT if data.dataset is None else REPEATABLE
    with row_source(service, data, options) as (loaded, parts):
        table = parts or loaded.rows()
        state = fit_table(
            table, data.y, options, service.limits, service.threads, progress, baseline=True, accuracy=accuracy
        )
    return save(service, name, state, provenance("fit", options, data, sent))


def recalibrate(
    service: Service, reference: str, data: Data, options: RecalibrateOptions, sent: Sent
) -> dict[str, Any]:
    from betahat_models.fitting import recalibration

    old, data = service.model(reference), data.loaded()
    service.progress(0.2, "fitting")
    if options.source == "outcomes":
        state, data = recalibrated_on_outcomes(service, old, data, options)
    else:
        table, outputs = (None, None) if data.is_empty else data.inputs()
        state = recalibration.recalibrate(old.state, table, outputs, data.y, options)
    state = replace(state, report=state.report | {"recalibrated_from": old.version.version})
    return save(service, old.version.model, state, provenance("recalibrate", options, data, sent))


def add_calibrator(
    service: Service, model: str | None, data: Data, options: RepairOptions, sent: Sent
) -> dict[str, Any]:
    from betahat_models.fitting import recalibration

    name, data = parse_name(model), data.loaded()
    service.progress(0.2, "fitting")
    state = recalibration.new_calibrator(data.outputs(), data.y, options, service.limits)
    return save(service, name, state, provenance("add_calibrator", options, data, sent))


def import_equation(
    service: Service, model: str, equation: dict[str, Any] | Table, options: dict[str, Any], sha256: str
) -> dict[str, Any]:
    from betahat_models.fitting import imported

    name = parse_name(model)
    state = imported.import_equation(equation, options, service.limits)
    check_size(service, state)
    origin = provenance("import_equation", Options(), Data(), Sent()) | {"data_sha256": sha256}
    return save(service, name, state, origin)


def check_size(service: Service, state: ModelState) -> None:
    """Hold a model that was made elsewhere to the limits of a fit."""
    service.limits.check("max_classes", len(state.outcome.classes), "the model has {} classes")
    features = () if state.scorer is None else state.scorer.design.schema.features
    service.read_limits.check_columns(len(features))
    most_levels = max((len(feature.levels) for feature in features), default=0)
    service.limits.check("max_levels", most_levels, "a feature has {} levels")


def save(service: Service, name: str, state: ModelState, origin: dict[str, Any]) -> dict[str, Any]:
    """Store a model that was just made, with a warning if its name stood for another family until now."""
    service.progress(_MADE, SAVING)
    family = state.report["family"]
    earlier = _newest(service, name)
    warnings = [entry for entry in state.report["warnings"] if entry["code"] != "family_changed"]
    if earlier is not None and earlier.family != family:
        message = (
            f"version {earlier.version} of this model is {earlier.family}, and this one is {family}; "
            "its callers get answers of another kind, unless they name a version"
        )
        warnings.append(Notice("family_changed", message).as_dict())
    return store(service, name, replace(state, report=state.report | {"provenance": origin, "warnings": warnings}))


def store(service: Service, name: str, state: ModelState) -> dict[str, Any]:
    """Add a version, and give its report. An upload is written afresh too, so only what was checked is kept."""
    service.progress(_MADE, SAVING)
    PARENT.stop_clock()
    content = artifact.dump(state)
    # Nothing is acknowledged that could not be opened again.
    state = artifact.load(content, service.settings.max_artifact_bytes)

    def publish() -> dict[str, Any]:
        with service.database.publishing() as connection:
            version = add_version(connection, name, content, state.report["family"], state.report["row_count"])
            report = Loaded(version, state, len(content)).report()
            finish_job(service, connection, f"/models/{name}:{version.version}", report)
        return report

    return with_retries(service, publish)


def fit_examples(service: Service, directory: Path) -> list[str]:
    """Fit those of the bundled examples that are absent, and give their names."""
    with service.database.alone("fitting the examples"):  # Replicas start at once.
        absent = [name for name in _EXAMPLES if _newest(service, name) is None]
        for name in absent:
            content = (directory / f"{name}.csv").read_bytes()
            table = read(content, ReadOptions(), service.read_limits)
            fit(service, name, Data(Table.of(table)), FitOptions.of(_EXAMPLES[name]), Sent(partial(hash_of, content)))
    return absent


def _newest(service: Service, name: str) -> Version | None:
    with suppress(NotFoundError):
        return with_retries(service, lambda: service.versions.find(name, None))
    return None
