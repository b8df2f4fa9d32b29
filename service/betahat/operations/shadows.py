"""Setting, describing and removing a model's shadow."""

from typing import Any

from betahat.errors import NotFoundError
from betahat.operations.registry import Loaded, Reference, parse_name
from betahat.operations.service import Service
from betahat.store.shadows import pending_count
from betahat.store.versions import PRODUCTION
from betahat_models.core.declared import conflict
from betahat_models.core.errors import Notice, counted, listed, quote
from betahat_models.monitoring.history import shown_time
from betahat_models.monitoring.records import outcome_mismatch


def set_shadow(service: Service, name: str, version: int, expected: int | None = None) -> dict[str, Any]:
    """Make a version the shadow, if the live one's outcomes can judge it."""
    shadow = service.registry.get(Reference(parse_name(name), version))
    live = service.registry.get(Reference(name))
    if reason := outcome_mismatch(live.state.outcome, shadow.state.outcome):
        raise conflict(
            f"version {version} cannot be judged by the outcomes of version {live.version.version}: {reason}"
        )
    service.shadows.set(shadow.owner, expected)
    described = get_shadow(service, name)
    described["warnings"] += [notice.as_dict() for notice in _on_columns(live, shadow)]
    return described


def get_shadow(service: Service, name: str) -> dict[str, Any]:
    if (described := describe(service, name)) is None:
        raise _no_shadow(name)
    return described


def delete_shadow(service: Service, name: str, expected: int | None = None) -> None:
    """Remove the shadow. That there is none is an error only for a caller who expects nothing of it."""
    service.versions.find(parse_name(name), None)
    if not service.shadows.delete(name, expected) and expected is None:
        raise _no_shadow(name)


def describe(service: Service, name: str) -> dict[str, Any] | None:
    """Describe a model's shadow, with its counts and whatever keeps it from being a fair trial."""
    live = service.versions.find(parse_name(name), None, None).version
    if (row := service.shadows.of_name(name)) is None:
        return None
    pending = pending_count(row)
    dropped = row.offered - row.recorded - row.failed - pending
    return {
        "model": name,
        "version": row.version,
        "set_at": shown_time(row.set_at // 1000 * 1000),
        "recorded_count": row.recorded,
        "failed_count": row.failed,
        "dropped_count": dropped,
        "pending_count": pending,
        "last_failure": row.last_failure,
        "warnings": [notice.as_dict() for notice in _on_release(service, row, live) + _on_losses(row, dropped)],
    }


def _on_release(service: Service, row: Any, live: int) -> list[Notice]:
    is_held = any(entry["alias"] == PRODUCTION for entry in service.aliases.of_name(row.name))
    advice = "point the alias production at the version that is to answer"
    if row.version == live:
        message = f"version {live} itself answers calls to {quote(row.name)}, so those have no shadow; "
        return [Notice("shadow_is_live", message + ("remove the shadow, or set another" if is_held else advice))]
    return [] if is_held else [Notice("no_production", f"the next version to be made will go live at once; {advice}")]


def _on_losses(row: Any, dropped: int) -> list[Notice]:
    notices = []
    if row.failed:
        message = f"the shadow could not score {counted(row.failed, 'row')}; the last cause was {row.last_failure}"
        notices.append(Notice("shadow_failed", message))
    if dropped:
        causes = "its backlog was full, the server stopped, or the database failed"
        notices.append(Notice("shadow_dropped", f"the shadow missed {counted(dropped, 'row')}, because {causes}"))
    return notices


def _on_columns(live: Loaded, shadow: Loaded) -> list[Notice]:
    sent = {feature.name for feature in live.state.inputs}
    if not (others := [feature.name for feature in shadow.state.inputs if feature.name not in sent]):
        return []
    message = f"the shadow also needs {listed(others)}, and will score only the calls that send that by name"
    return [Notice("shadow_needs_columns", message, others[0])]


def _no_shadow(name: str) -> NotFoundError:
    return NotFoundError(
        "model_not_found", f"the model {quote(name)} has no shadow; PUT /models/{name}/shadow sets one"
    )
