"""What the report is built from. The template has a form for each."""

import functools
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jinja2
from markupsafe import Markup

from betahat.plots.catalogue import PLOTS
from betahat.plots.names import label
from betahat.plots.subject import Subject
from betahat.plots.tables import Table
from betahat_models.core.errors import OptionError

MOST_ROWS = 500
"""Of a table. That is a dozen pages."""
_LONGEST = 1_000


class Message(str):
    """A warning, verdict or refusal in the API's words. The page marks it, so that the console can reword it."""

    column: str = ""

    @classmethod
    def of(cls, warning: Mapping[str, Any]) -> "Message":
        message = cls(warning["message"])
        message.column = warning.get("column") or ""
        return message


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: str = ""
    """`verdict`, `alert`, `note`, or nothing."""


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]
    caption: str = ""
    layout: str = "columns"
    """`columns`, `rows` or `tiles`."""


@dataclass(frozen=True)
class Picture:
    svg: Markup
    about: str


Block: TypeAlias = Paragraph | Facts | Table | Picture


def pictures(subject: Subject, *names: str, **options: Any) -> list[Block]:
    """Draw those of these plots that the version has."""
    blocks: list[Block] = []
    for plot in (PLOTS[name] for name in names if PLOTS[name].obstacle(subject) is None):
        try:
            svg = plot.draw(subject, options).decode()
        except OptionError as error:
            blocks.append(Paragraph(f"{plot.title} cannot be drawn: {error.detail}.", "note"))
        else:
            blocks.append(Picture(_inline(svg, f"p{zlib.crc32(svg.encode()):x}"), plot.about))
    return blocks


def _inline(svg: str, prefix: str) -> Markup:
    """Make an SVG fit for a page, with ids of its own. Its text is escaped, so only tags hold a `<`."""

    def with_prefix(tag: re.Match[str]) -> str:
        text = re.sub(r' xmlns(:\w+)?="[^"]*"|(?<=^<g) id="[^"]*"', "", tag[0]).replace("xlink:href", "href")
        return re.sub(r'( id="|href="#|url\(#)', rf"\1{prefix}-", text)

    svg = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    return Markup(re.sub(r">\s+<", "><", re.sub(r"<[^>]+>", with_prefix, svg)))


@functools.cache
def template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("betahat", "plots"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("report.html")


def _printable(value: Any) -> str:
    if isinstance(value, Message):
        return Markup('<span data-message="{}">{}</span>').format(label(value.column, _LONGEST), label(value, _LONGEST))
    return value if isinstance(value, Markup) else label(value, _LONGEST)
