"""What the plots take for granted of a model, beyond its schema, and so what an uploaded one must show."""

from dataclasses import replace
from typing import Any

from betahat_models.model.container import listed_array, require
from betahat_models.model.state import ModelState
from betahat_models.plot_data.storage import read_summaries, write_summaries


def drawable(state: ModelState) -> ModelState:
    """With its summaries written afresh, so that only what was checked is kept."""
    report, count = state.report, len(state.outcome.classes)
    sides = [side for side in report["metrics"].values() if side is not None]
    require(sides and all(("confusion" in side) == bool(count) for side in sides), "the kind of the metrics")
    for side in sides if count else ():
        listed_array(side["confusion"], "the confusion matrix", (count, count), 0, 1e50)
    require((report["fit"] is None) == (state.scorer is None), "the report of the fit")
    if count:
        _check_calibration(state.calibration)
    else:
        _check_points(state.calibration["coverage"], "nominal")
    return state if state.summaries is None else replace(state, summaries=write_summaries(read_summaries(state)))


def _check_calibration(report: dict[str, Any]) -> None:
    filled = [entry for entry in report["bins"] if entry["count"]]
    _check_points(filled, "predicted")
    _check_shares([report["ece"], *report["ece_interval"], *(end for at in report["curve"] for end in at.values())])
    for counts in (report["histogram"], [entry["count"] for entry in filled]):
        require(
            listed_array(counts, "a count of the calibration", (len(counts),), 0, 1e50).sum() > 0, "the calibration"
        )
    require(report["kind"] != "classwise" or all("class" in entry for entry in filled), "the class of a bin")


def _check_points(entries: list[dict[str, Any]], along: str) -> None:
    _check_shares([end for at in entries for end in (at[along], at["observed"], *(at["observed_interval"] or [None]))])


def _check_shares(values: list[Any]) -> None:
    listed_array(values, "a share of the calibration", (len(values),), -1e-6, 1 + 1e-6)
