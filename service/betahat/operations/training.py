"""Operations that add a version."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from betahat.errors import NotFoundError
from betahat.formats import ReadOptions, read
from betahat.operations.data import Data
from betahat.operations.monitoring import recalibrated_on_outcomes
from betahat.operations.references import parse_name
from betahat.operations.registry import Loaded
from betahat.operations.service import Service
from betahat_models import artifact, recalibration
from betahat_models.errors import Notice
from betahat_models.fitting import fit_table
from betahat_models.options import FitOptions, RecalibrateOptions, RepairOptions
from betahat_models.state import ModelState
from betahat_models.tables import Table

_EXAMPLES: dict[str, dict[str, Any]] = {
    "wdbc": {"target": "diagnosis", "positive_class": "M"},
    "diabetes": {"target": "progression"},
    "iris": {"target": "species"},
}


def fit(service: Service, model: str | None, data: Data, options: FitOptions) -> dict[str, Any]:
    name = parse_name(model)
    return save(service, name, fit_table(data.rows(), data.y, options, service.limits, service.threads, baseline=True))


def recalibrate(service: Service, reference: str, data: Data, options: RecalibrateOptions) -> dict[str, Any]:
    old = service.model(reference)
    if options.source == "outcomes":
        state = recalibrated_on_outcomes(service, old, data, options)
    else:
        table, outputs = (None, None) if data.is_empty else data.inputs()
        state = recalibration.recalibrate(old.state, table, outputs, data.y, options)
    report = state.report | {"recalibrated_from": old.version.version}
    return save(service, old.version.model, replace(state, report=report))


def add_calibrator(service: Service, model: str | None, data: Data, options: RepairOptions) -> dict[str, Any]:
    name = parse_name(model)
    return save(service, name, recalibration.new_calibrator(data.outputs(), data.y, options, service.limits))


def save(service: Service, name: str, state: ModelState) -> dict[str, Any]:
    """Store a model that was just made, with a warning if its name stood for another family until now."""
    family = state.report["family"]
    try:
        earlier = service.versions.find(name, None)
    except NotFoundError:
        earlier = None
    warnings = [entry for entry in state.report["warnings"] if entry["code"] != "family_changed"]
    if earlier is not None and earlier.family != family:
        message = (
            f"version {earlier.version} of this model is {earlier.family}, and this one is {family}; "
            "its callers get answers of another kind, unless they name a version"
        )
        warnings.append(Notice("family_changed", message).as_dict())
    return store(service, name, replace(state, report=state.report | {"warnings": warnings}))


def store(service: Service, name: str, state: ModelState) -> dict[str, Any]:
    """Add a version, and give its report. An upload is written afresh too, so only what was checked is kept."""
    content = artifact.dump(state)
    # Nothing is acknowledged that could not be opened again.
    state = artifact.load(content, service.settings.max_artifact_bytes)
    version = service.versions.add(name, content, state.report["family"], state.report["row_count"])
    return Loaded(version, state, len(content)).report()


def fit_examples(service: Service, directory: Path) -> list[str]:
    """Fit those of the bundled examples that are absent, and give their names."""
    fitted = []
    for name, options in _EXAMPLES.items():
        try:
            service.versions.find(name, None)
        except NotFoundError:
            table = read((directory / f"{name}.csv").read_bytes(), ReadOptions(), service.read_limits)
            fit(service, name, Data(Table.of(table)), FitOptions.of(options))
            fitted.append(name)
    return fitted
