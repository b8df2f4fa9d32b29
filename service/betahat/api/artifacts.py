"""The check of an uploaded artifact. Its reports will be served as answers, so they must fit their schemas."""

from pydantic import ValidationError

from betahat.api.messages import as_json
from betahat.api.schemas.calibration import ClassifierCalibration, IntervalCalibration
from betahat.api.schemas.models import StoredReport
from betahat.operations.service import Service
from betahat_models.core.errors import ArtifactError, DataError
from betahat_models.evaluation.summary import summary_text
from betahat_models.model import artifact
from betahat_models.model.state import ModelState


def checked_artifact(content: bytes, service: Service) -> ModelState:
    from betahat.plots.checks import drawable

    try:
        state = artifact.load(content, service.settings.max_artifact_bytes)
    except ArtifactError as error:
        raise _unusable(error) from error
    service.limits.check("max_classes", len(state.outcome.classes), "the model has {} classes")
    features = () if state.scorer is None else state.scorer.design.schema.features
    service.read_limits.check_columns(len(features))
    service.limits.check(
        "max_levels", max((len(each.levels) for each in features), default=0), "a feature has {} levels"
    )
    try:
        StoredReport.model_validate(state.report)
        (ClassifierCalibration if state.outcome.classes else IntervalCalibration).model_validate(state.calibration)
        # Fields that are each valid can still contradict one another, and that shows in using them.
        as_json([state.report, state.calibration])
        summary_text("", state.report, "")
        return drawable(state)
    except ArtifactError as error:
        raise _unusable(error) from error
    except (ValidationError, LookupError, TypeError, OverflowError) as error:
        place = error.errors(include_input=False)[0]["loc"] if isinstance(error, ValidationError) else ("report",)
        detail = f"the artifact cannot be used: its {'.'.join(map(str, place))[:100]} is not valid"
        raise DataError("artifact_damaged", detail) from error


def _unusable(error: ArtifactError) -> DataError:
    return DataError(error.code, f"the artifact cannot be used: {error.detail}")
