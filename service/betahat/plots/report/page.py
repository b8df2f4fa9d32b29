"""The page: its sections in order, through the template."""

import functools
from typing import Any

import jinja2
from markupsafe import Markup

from betahat import __version__
from betahat.plots.report import description, evidence
from betahat.plots.subject import Subject
from betahat.plots.wording import label

_LONGEST = 1_000


def page_of(subject: Subject, created_at: str, sha256: str) -> str:
    sections = {
        "Summary": evidence.summary(subject),
        "Warnings": evidence.warnings(subject),
        "Data": description.data(subject),
        "Options": description.options(subject),
        "Coefficients": description.coefficients(subject),
        "Effects of features": description.effects(subject),
        "Validation": evidence.validation(subject),
        "Calibration": evidence.calibration(subject),
        "Decisions": evidence.decisions(subject),
        "In service": evidence.in_service(subject),
        "The fit": description.fit(subject),
        "Limits of this report": evidence.limits(subject),
    }
    return _template().render(
        name=f"{subject.model}:{subject.version}",
        about=description.in_a_line(subject),
        created_at=created_at,
        sha256=sha256,
        release=__version__,
        sections={title: blocks for title, made in sections.items() if (blocks := list(made))},
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("betahat.plots", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("page.html")


def _printable(value: Any) -> str:
    return value if isinstance(value, Markup) else label(value, _LONGEST)
