"""Tables, lines and progress bars. Whatever is shown goes in as plain text, and is never read as markup."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from betahat.cli.exits import printable, show
from betahat.client.cells import as_text
from betahat.client.session import Progress
from betahat.rounding import figure, interval, typeable

_UNBOUNDED = 100_000
_DIGITS = 4


def _console(stderr: bool = False) -> Console:
    """A console that breaks no line in a pipe or a file."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNBOUNDED
    return console


def shown(value: Any) -> str:
    """A figure to four digits or so. Pass a label or an id through `as_text` first, to keep it whole."""
    if value is None or isinstance(value, float):
        return typeable(figure(value, _DIGITS))
    if isinstance(value, list):
        return typeable(interval(value, _DIGITS))
    return f"{value:,}" if type(value) is int else printable(as_text(value))


def line(text: str, style: str = "") -> None:
    _print(Text(printable(text), style))


def _print(*parts: RenderableType) -> None:
    with (console := _console()).capture() as captured:
        for part in parts:
            console.print(part)
    show(captured.get())


def table(heads: Sequence[str], rows: Iterable[Sequence[Any]], names: int = 1) -> None:
    """Print a table whose first `names` columns are set to the left. A cell is folded, and never cut."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, head in enumerate(heads):
        grid.add_column(Text(printable(head)), justify="left" if index < names else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(shown(cell)) for cell in row))
    _print("", grid)


def fitting_columns(heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> int:
    """How many of a table's first columns the screen holds with no folding."""
    widths = (max(cell_len(shown(cell)) for cell in column) + 2 for column in zip(heads, *rows, strict=True))
    room = _console().width
    return sum(end <= room for end in accumulate(widths))


def warn(warnings: Iterable[Any]) -> None:
    """Print warnings on standard error, where a pipe does not hide them."""
    for warning in warnings:
        _console(stderr=True).print(Text(printable(f"Warning ({warning['code']}): {warning['message']}"), "yellow"))


@contextmanager
def progress_bar(stage: str, known: bool = True) -> Iterator[Progress]:
    """Show a bar on a terminal while the block runs. It pulses where the share that is done is not `known`."""
    console = _console(stderr=True)
    columns = TextColumn("{task.description:<12}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Bar(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(stage, total=1 if known else None)
        yield lambda share, stage: bar.update(task, completed=share, description=printable(stage))
