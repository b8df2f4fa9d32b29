"""Operations that show a version: its plots, the list of them, and its report as a page.

Drawing is not safe in two threads at once. What it needs is imported here only when it is used.
"""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from betahat.operations import monitoring
from betahat.operations.registry import Loaded
from betahat.operations.service import Service
from betahat.store import records

if TYPE_CHECKING:
    from betahat.plots.subject import Subject


def listing(service: Service, reference: str) -> dict[str, Any]:
    from betahat.plots.catalogue import PLOTS

    model = service.model(reference)
    subject, entries = _subject(service, model), []
    for plot in PLOTS.values():
        obstacle = plot.obstacle(subject)
        entries.append(
            {
                "name": plot.name,
                "title": plot.title,
                "about": plot.about,
                "url": f"/models/{subject.model}:{subject.version}/plots/{plot.name}.svg",
                "options": list(plot.options.annotations()),
                "available": obstacle is None,
                "code": None if obstacle is None else obstacle.code,
                "reason": None if obstacle is None else obstacle.detail,
            }
        )
    return model.names | {
        "plots": entries,
        "features": [feature.name for feature in subject.features.values()],
        "number_features": [feature.name for feature in subject.varying_numbers.values()],
    }


def draw(service: Service, reference: str | None, plot: str, given: Mapping[str, Any]) -> bytes:
    """Draw a plot as SVG. `given` are the options of that plot."""
    from betahat.plots.catalogue import plot_named

    return plot_named(plot).draw(_subject(service, service.model(reference)), given)


def draw_calibration(_: Service, report: dict[str, Any]) -> bytes:
    """Draw the reliability diagram of a calibration report that this service gave."""
    from betahat.plots.reliability import reliability_svg

    return reliability_svg(report)


def report_page(service: Service, reference: str) -> str:
    from betahat.plots.report import page_of

    model = service.model(reference)
    return page_of(_subject(service, model), model.version.created_at, model.version.sha256)


def _subject(service: Service, model: Loaded) -> "Subject":
    from betahat.plots.subject import Subject

    has_outcomes = partial(records.has_outcomes, service.database, model.owner)
    monitor = partial(monitoring.monitor_of, service, model)
    return Subject(model.version.model, model.version.version, model.state, service.limits, has_outcomes, monitor)
