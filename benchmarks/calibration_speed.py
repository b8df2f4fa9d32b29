"""What a full calibration report costs, and that /predict_proba pays nothing for the stored one.

OPENBLAS_NUM_THREADS=1 .venv/bin/python -m benchmarks.calibration_speed
"""

import tempfile
import time
from functools import partial

import numpy as np
import orjson
from scipy.special import expit

from betahat_models.calibration.report import Origin, calibration_report
from betahat_models.calibration.sample import Sample
from betahat_models.core.errors import Limits
from betahat_models.core.statistics import Weighting
from betahat_models.evaluation.measuring import measure_calibration
from betahat_models.fitting.fit import fit_table
from betahat_models.model.answers import answer
from betahat_models.options import CalibrationOptions, FitOptions, PredictOptions
from betahat_models.schema.external_predictions import read_outputs
from betahat_models.tables import Table
from tests.server import running_server

MILLION = 1_000_000
MOST_SECONDS = 2


def rows_of(count):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, count)
    return logits, (random.random(count) < expit(0.8 * logits)).astype(int)


def best(work, repeats, clock=time.process_time):
    times = []
    for _ in range(repeats):
        started = clock()
        work()
        times.append(clock() - started)
    return min(times)


def line(what, seconds, clock="CPU"):
    print(f"| {what} | {1000 * seconds:,.{0 if seconds > 0.01 else 2}f} ms | {clock} |", flush=True)


def report_of_a_fit(logits, y):
    sample = Sample.of((0, 1), 1, np.column_stack([0 * logits, logits]), np.eye(2)[y], np.ones(len(y)), Weighting())
    return calibration_report(sample, CalibrationOptions(), Origin("cross_validation"))


def report_of_a_request(p, y, options):
    return measure_calibration(None, (outputs := read_outputs(None, p, None)).table, outputs, y, options, Limits())


def main():
    print("| work | time | clock |\n|---|---|---|")
    for count in (569, 50_000):
        line(f"the report within a fit, {count:,} rows", best(partial(report_of_a_fit, *rows_of(count)), 40))
    logits, y = rows_of(MILLION)
    p = expit(logits)
    seconds = best(partial(report_of_a_request, p, y, CalibrationOptions()), 3)
    line("checking 1,000,000 rows, and their report", seconds)
    line(
        "the same with `binning=mass`", best(partial(report_of_a_request, p, y, CalibrationOptions(binning="mass")), 2)
    )

    for count in (100, 100_000):
        state = fit_table(Table.of(logits[:count, None]), y[:count], FitOptions(penalty=0))
        predict = partial(answer, state, Table.of([[0.5]]), None, PredictOptions(), True)
        line(f"one row's probabilities and stored ECE, from {count:,} held-out rows", best(predict, 500))
    line("that row's label alone, with no ECE", best(partial(answer, *predict.args[:-1], False), 500))

    body = orjson.dumps({"probabilities": p, "y": y}, option=orjson.OPT_SERIALIZE_NUMPY)
    with tempfile.TemporaryDirectory() as folder, running_server(folder) as server:
        wall = best(lambda: server.client.post("/calibration", content=body).raise_for_status(), 3, time.perf_counter)
    line(f"POST /calibration, 1,000,000 rows in {len(body) / 1e6:.0f} MB of JSON", wall, "wall")
    if seconds > MOST_SECONDS:
        raise SystemExit(f"a million rows should take under {MOST_SECONDS} seconds")


if __name__ == "__main__":
    main()
