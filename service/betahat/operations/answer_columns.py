"""Predictions as the columns of a table."""

from typing import Any

import numpy as np

from betahat_models.tables import cell_text


def columns_of(answer: dict[str, Any], labels: list[Any]) -> dict[str, Any]:
    classes, columns = list(map(cell_text, labels)), dict[str, Any]()

    def add(name: str, values: Any, parts: list[str]) -> None:
        if getattr(values, "ndim", 1) == 1:
            columns[name] = values
        else:
            columns.update({f"{name}_{part}": column for part, column in zip(parts, values.T, strict=True)})

    singular = {"ids": "id", "predictions": "prediction", "probabilities": "probability", "logits": "logit"}
    for field, name in (singular | {"std_errors": "std_error"}).items():
        if field in answer:
            add(name, answer[field], classes)
    for field, name in (("intervals", "interval"), ("confidence_intervals", "confidence")):
        if field in answer:
            add(name, answer[field], ["lower", "upper"])
    if "sets" in answer:
        chosen = [set(map(cell_text, inside)) for inside in answer["sets"]]
        columns |= {f"in_set_{label}": [label in inside for inside in chosen] for label in classes}
    if rows := answer.get("contributions"):
        add("baseline", np.array([answer["baseline"]] * len(rows)), classes)
        for feature in rows[0]:
            add(f"contribution_{feature}", np.array([row[feature] for row in rows]), classes)
    return columns
