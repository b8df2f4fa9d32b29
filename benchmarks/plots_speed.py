"""What the plots' summaries add to a fit and to its file, and how long a plot and a report take to draw.

python -m benchmarks.plots_speed
"""

import statistics
from unittest import mock

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.measuring import duration, print_table, timed
from betahat.plots.catalogue import PLOTS
from betahat.plots.report import page_of
from betahat.plots.subject import Subject
from betahat_models.core.errors import Limits
from betahat_models.fitting import fit as fitting
from betahat_models.options import FitOptions
from betahat_models.plot_data.building import summaries_of
from betahat_models.tables import Table
from tests.server import ROOT


def simulated(rows, columns):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, columns))
    return X, (X[:, 0] + random.logistic(size=rows) > 2) * 1


def measure(name, X, y, rounds):
    """The summaries are timed inside the fit, where they find the processor's caches as cold as they really are."""
    spent = []

    def watched(*arguments):
        seconds, content = timed(lambda: summaries_of(*arguments))
        spent.append(seconds)
        return content

    with mock.patch.object(fitting, "summaries_of", watched):
        fits = [timed(lambda: fitting.fit_table(Table.of(X), y, FitOptions(), baseline=True)) for _ in range(rounds)]
    state = fits[0][1]
    subject = Subject("model", 1, state, Limits(), lambda: False, None)
    page_of(subject, "", "")
    plots = [timed(lambda own=plot: own.draw(subject, {}))[0] for plot in PLOTS.values() if not plot.obstacle(subject)]
    seconds, page = timed(lambda: page_of(subject, "", ""))
    return {
        "default fit": name,
        "whole fit": duration(statistics.median(seconds for seconds, _ in fits)),
        "its summaries": f"{duration(statistics.median(spent))}, {len(state.summaries) / 1e3:.0f} kB",
        "a plot": f"{duration(min(plots))} to {duration(max(plots))}",
        "the report": f"{duration(seconds)}, {len(page.encode()) / 1e3:.0f} kB",
    }


def main():
    wdbc = pd.read_csv(ROOT / "examples" / "wdbc.csv")
    labels = wdbc.pop("diagnosis").tolist()
    with threadpool_limits(1):
        print_table([measure("WDBC, 569 × 30", wdbc, labels, 41), measure("500,000 × 20", *simulated(500_000, 20), 3)])


if __name__ == "__main__":
    main()
