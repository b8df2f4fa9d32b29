"""The confusion matrix."""

import numpy as np
from matplotlib.colors import BoundaryNorm

from betahat.plots.grid import colour_bar, named_grid
from betahat.plots.sheet import TALL, Sheet
from betahat.plots.style import INK, RISING, Style, percent_ticks
from betahat.plots.subject import Subject
from betahat.rounding import figure, percent
from betahat_models.options import Options
from betahat_models.tables import cell_text

_MOST_CLASSES = 30
_MOST_NUMBERED = 12
_MOST_WITH_SHARES = 5


def confusion(subject: Subject, options: Options) -> bytes:
    sheet, metrics, names = Sheet(), subject.metrics, list(map(cell_text, subject.state.outcome.classes))
    counts, note = np.array(metrics["confusion"], dtype=float), "Colour is the share of the true class's rows."
    if len(names) > _MOST_CLASSES:
        kept = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[: _MOST_CLASSES - 1])
        members = np.eye(len(names))[kept]
        members = np.vstack([members, 1 - members.sum(axis=0)])
        note += f" The {len(kept)} commonest classes are named; the last cell includes mix-ups among the others."
        counts, names = members @ counts @ members.T, [*(names[at] for at in kept), f"{len(names) - len(kept)} others"]
    count, totals = len(names), counts.sum(axis=1, keepdims=True)
    shares, height = counts / np.where(totals > 0, totals, 1), TALL if count <= _MOST_WITH_SHARES else 4.0
    steps = BoundaryNorm(np.linspace(0, 1, 21), RISING.N)
    axes, cells, below = named_grid(sheet, shares, names, names, height / count, cmap=RISING, norm=steps)
    axes.set(xlabel="Predicted class", ylabel="True class")
    bar = colour_bar(sheet, cells, height, "Share of the true class")
    percent_ticks(bar.ax.yaxis)
    bar.minorticks_off()
    roomy = count <= _MOST_WITH_SHARES
    for (row, column), value in np.ndenumerate(counts if count <= _MOST_NUMBERED else np.empty((0, 0))):
        style: Style = {"ha": "center", "va": "center", "color": "white" if shares[row, column] >= 0.55 else INK}
        if roomy:
            shift = 0.1 * count / height
            axes.text(column + 0.5, row + 0.5 - shift, _brief(value, count), size=12, weight="bold", **style)
            axes.text(column + 0.5, row + 0.5 + 1.2 * shift, percent(round(shares[row, column], 3)), size=8.5, **style)
        elif value:
            axes.text(column + 0.5, row + 0.5, _brief(value, count), size=7.5, **style)
    figures = [f"Accuracy {percent(metrics['accuracy'])}", subject.rows(metrics["row_count"])]
    if (positive := subject.state.outcome.positive) is not None:
        note += f" A row is predicted {subject.class_name(positive)} above {percent(subject.state.threshold)}."
    return sheet.svg(subject.title("Confusion matrix"), figures, note + subject.weighting, below=below)


def _brief(count: float, classes: int) -> str:
    """Short enough for its cell."""
    if len(text := figure(count)) <= (13 if classes == 2 else 6 if classes <= _MOST_WITH_SHARES else 3):
        return text
    size, suffix = next(((size, suffix) for size, suffix in ((1e6, "M"), (1e3, "k")) if count >= size), (1, ""))
    return f"{count:.0e}" if count >= 1e9 else figure(count / size, 2) + suffix
