"""The templates. Whatever they are given is escaped."""

import typing
from typing import Any

import jinja2

from betahat.console import figures, wording
from betahat.console.addresses import address, reference
from betahat.console.assets import asset_address
from betahat.plots.wording import SOURCES
from betahat_models.errors import counted
from betahat_models.options import Options
from betahat_models.options.base import alternatives
from betahat_models.tables import cell_text
from betahat_models.tables.datetimes import day_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("betahat.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"address": address, "asset": asset_address, "wording": wording, "SOURCES": SOURCES, "zip": zip}
_TEMPLATES.filters |= {
    "cell": cell_text,
    "counted": counted,
    "day": day_text,
    "figure": figures.figure,
    "moment": figures.moment,
    "p_value": figures.p_value,
    "percent": figures.percent,
    "percent_interval": figures.percent_interval,
    "reference": reference,
    "sentence": wording.sentence,
    "size": figures.size,
}


def render(template: str, **context: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(context).encode(errors="replace")


def choices(options: type[Options], name: str) -> list[str]:
    """The words that an option takes, for a form to offer."""
    return [word for kind in alternatives(options.annotations()[name]) for word in typing.get_args(kind)]
