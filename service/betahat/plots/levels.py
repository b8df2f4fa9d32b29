"""The rates or the mean that a monitor's report expects, beside those that were seen, for a page or a terminal."""

from collections.abc import Mapping
from typing import Any

from betahat_models.tables import cell_text


def level_rows(report: Mapping[str, Any]) -> list[tuple[str, list[float | None]]]:
    """Give each one's name, with its value when the version was made, as expected, and live."""
    expected = report["expected"] or {}
    if "mean" in expected:
        return [("Mean", [None, expected["mean"], None])]
    rows = []
    for entry in expected.get("rates", ()):
        made, live = (_share(side["metrics"], entry["class"]) for side in (report["training"], report))
        rows.append((f"Rate of {cell_text(entry['class'])}", [made, entry["rate"], live]))
    return rows


def _share(metrics: Mapping[str, Any] | None, label: Any) -> float | None:
    if metrics is None:
        return None
    supports: dict[Any, float] = {entry["class"]: entry["support"] for entry in metrics["by_class"]}
    return supports[label] / sum(supports.values())
