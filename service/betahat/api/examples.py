"""Example bodies, as the `openapi_extra` of their routes. They work on an empty server, in the document's order."""

from typing import Any


def _bodies(by_title: dict[str, dict[str, Any]]) -> dict[str, Any]:
    examples = {title: {"value": body} for title, body in by_title.items()}
    return {"requestBody": {"content": {"application/json": {"examples": examples}}}}


# fmt: off
_CUSTOMERS = [
    (2, "basic", "yes"), (30, "plus", "no"), (5, "plus", "yes"), (44, "basic", "no"), (12, "basic", "yes"),
    (9, "plus", "no"), (27, "basic", "yes"), (51, "plus", "no"), (3, "basic", "yes"), (19, "basic", "no"),
]
_LATER = {
    "X": [[1, "basic"], [4, "plus"], [7, "basic"], [11, "plus"], [14, "basic"], [18, "plus"],
          [23, "basic"], [29, "plus"], [35, "basic"], [40, "plus"], [48, "basic"], [55, "plus"]],
    "y": ["yes", "yes", "no", "yes", "yes", "no", "yes", "no", "no", "yes", "no", "no"],
}
_SCORES = {
    "probabilities": [0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.98, 0.99],
    "y": [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1],
}
# fmt: on
_ROWS = [dict(zip(("months", "plan", "left"), row, strict=True)) for row in _CUSTOMERS]
_NEW_ROWS = [{"customer": "c-1", "months": 4, "plan": "basic"}, {"customer": "c-2", "months": 36, "plan": "plus"}]

FIT = _bodies(
    {
        "Named rows, for the examples that follow": {"model": "churn", "target": "left", "rows": _ROWS},
        "A straight line": {"model": "line", "X": [[1], [2], [3]], "y": [2, 4, 6]},
    }
)
PREDICT_PROBA = _bodies(
    {
        "By name, and recorded": {"model": "churn", "rows": _NEW_ROWS, "id_column": "customer", "record": True},
        "By position": {"model": "churn", "X": [[4, "basic"]]},
    }
)
PREDICT = _bodies(
    {
        "A class, with its reasons": {"model": "churn", "rows": [{"months": 4, "plan": "basic"}], "explain": True},
        "A number": {"model": "line", "X": [[4]]},
    }
)
EVALUATE = _bodies({"Labelled rows": {"model": "churn", **_LATER}})
MEASURE_CALIBRATION = _bodies(
    {"Any model's probabilities": {**_SCORES, "bins": 5}, "A stored model": {"model": "churn", **_LATER}}
)
ADD_CALIBRATOR = _bodies({"Platt scaling": {"model": "forest", "calibrate": "platt", **_SCORES}})
RECALIBRATE = _bodies({"Temperature scaling": {"calibrate": "temperature", **_LATER}})
SET_ALIAS = _bodies({"The first version": {"version": 1}})
ROLL_BACK_ALIAS = _bodies({"Whatever it points at": {}})
ADD_OUTCOMES = _bodies({"Two labels": {"model": "churn", "ids": ["c-1", "c-2"], "y": ["yes", "no"]}})
DATASET_ROWS = _bodies({"Two rows": {"rows": [{"months": 2, "left": "yes"}, {"months": 30, "left": "no"}]}})
INFER = _bodies(
    {
        "One row": {
            "inputs": [
                {"name": "months", "shape": [1], "datatype": "FP64", "data": [4]},
                {"name": "plan", "shape": [1], "datatype": "BYTES", "data": ["basic"]},
            ]
        }
    }
)
