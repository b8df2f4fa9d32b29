"""The addresses of the pages and their assets, and the templates, which escape whatever they are given."""

import hashlib
import re
import secrets
import typing
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import jinja2

from betahat import rounding
from betahat.console import messages, wording
from betahat.console.menus import menu
from betahat.plots.names import labels
from betahat.plots.references import references_in_words
from betahat.plots.tables import (
    calibration_tables,
    coefficient_tables,
    comparison_tables,
    further_tables,
    measured_figures,
    repair_table,
    segment_tables,
)
from betahat.plots.wording import METRICS, class_names, settings
from betahat_models.core.declared import Options, alternatives
from betahat_models.core.errors import counted
from betahat_models.evaluation import summary
from betahat_models.tables import cell_text
from betahat_models.tables.dates import day_text

_CONSOLE_ADDRESS = re.compile(r"/console/[\w.~/:@%?=&+-]{0,2000}", re.ASCII)
_MEDIA_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


class Asset(NamedTuple):
    content: bytes
    media_type: str
    digest: str


def _read(name: str) -> Asset:
    content = files("betahat.console").joinpath("static", name).read_bytes()
    return Asset(content, _MEDIA_TYPES[name], hashlib.sha256(content).hexdigest()[:12])


ASSETS = {name: _read(name) for name in _MEDIA_TYPES}


def query_of(options: Mapping[str, Any]) -> str:
    """Write options as a query. A list is repeated. What is None or empty is left out."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in options.items()}
    pairs = [(name, cell_text(item)) for name, items in lists.items() for item in items if item not in (None, "")]
    return urlencode(pairs, safe=":@/", quote_via=quote)


def address(*parts: object, **query: Any) -> str:
    path = "/".join(["/console", *(quote(str(part), safe=":@") for part in parts)]) if parts else "/"
    return f"{path}?{text}" if (text := query_of(query)) else path


def asset_address(name: str) -> str:
    """Make the address of an asset. It changes with the content, so a browser may keep what is there for good."""
    return address("static", name, v=ASSETS[name].digest)


def reference(named: dict[str, Any]) -> str:
    """Refer to the very version that an answer names, wherever aliases move meanwhile."""
    return f"{named['model']}:{named['version']}"


def console_address(text: str | None) -> str:
    """Keep an address that came with a request if it is the console's, and otherwise give the first page."""
    return text if text is not None and _CONSOLE_ADDRESS.fullmatch(text) else "/"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("betahat.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"address": address, "asset": asset_address, "wording": wording, "zip": zip}
_TEMPLATES.globals["METRICS"] = {name: metric for name, metric in METRICS.items() if metric.about or name == "brier"}
_TEMPLATES.globals["once"] = lambda: secrets.token_hex(16)  # For `results.once`.
_FUNCTIONS = (
    calibration_tables, class_names, coefficient_tables, comparison_tables, further_tables, repair_table, settings,
    summary.errors_in_words, summary.offset_in_words, summary.out_of_time_in_words, summary.outcome_in_words,
    summary.repair_in_words, labels, menu, references_in_words, measured_figures, segment_tables,
)  # fmt: skip
_TEMPLATES.globals |= {function.__name__: function for function in _FUNCTIONS}
_TEMPLATES.filters |= {
    "alarm_word": wording.ALARMS.get,
    "cell": cell_text,
    "counted": counted,
    "day": day_text,
    "decimals": rounding.decimals,
    "digits_apart": rounding.digits_apart,
    "ece_words": rounding.ece_words,
    "extent": rounding.extent,
    "figure": rounding.figure,
    "interval": rounding.interval,
    "moment": rounding.moment,
    "percent": rounding.percent,
    "rate": rounding.rate,
    "reference": reference,
    "row_name": messages.row_name,
    "said": wording.said,
    "sentence": wording.sentence,
    "size": wording.size,
    "typeable": rounding.typeable,
    "typeable_time": messages.typeable_time,
}


def render(template: str, **context: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(context).encode(errors="replace")


def choices(options: type[Options], name: str) -> list[str]:
    """List the words that an option takes, for a form to offer."""
    return [word for kind in alternatives(options.annotations()[name]) for word in typing.get_args(kind)]
