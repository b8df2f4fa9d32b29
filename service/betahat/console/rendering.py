"""The templates. Whatever they are given is escaped."""

import typing
from typing import Any

import jinja2

from betahat import rounding
from betahat.console import wording
from betahat.console.addresses import address, asset_address, reference
from betahat.plots.wording import METRICS, SOURCES, ratio_column
from betahat_models.core.errors import counted
from betahat_models.evaluation.summary import errors_in_words, offset_in_words, out_of_time_in_words, repair_in_words
from betahat_models.options import Options
from betahat_models.options.base import alternatives
from betahat_models.tables import cell_text
from betahat_models.tables.dates import day_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("betahat.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"address": address, "asset": asset_address, "wording": wording, "SOURCES": SOURCES, "zip": zip}
_TEMPLATES.globals["METRICS"] = {name: metric for name, metric in METRICS.items() if metric.about or name == "brier"}
_WORDS = (errors_in_words, offset_in_words, out_of_time_in_words, ratio_column, repair_in_words)
_TEMPLATES.globals |= {words.__name__: words for words in _WORDS}
_TEMPLATES.filters |= {
    "cell": cell_text,
    "counted": counted,
    "day": day_text,
    "decimals": rounding.decimals,
    "digits_apart": rounding.digits_apart,
    "ece_words": rounding.ece_words,
    "extent": rounding.extent,
    "figure": rounding.figure,
    "interval": rounding.interval,
    "moment": wording.moment,
    "p_value": rounding.p_value,
    "percent": rounding.percent,
    "rate": rounding.rate,
    "reference": reference,
    "sentence": wording.sentence,
    "size": wording.size,
    "typeable": rounding.typeable,
}


def render(template: str, **context: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(context).encode(errors="replace")


def choices(options: type[Options], name: str) -> list[str]:
    """The words that an option takes, for a form to offer."""
    return [word for kind in alternatives(options.annotations()[name]) for word in typing.get_args(kind)]
