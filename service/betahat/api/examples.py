"""Example requests. Each works as it stands on a server started with the bundled examples."""

from typing import Any

_FLOWER = {"sepal_length": 6.1, "sepal_width": 2.8, "petal_length": 4.7, "petal_width": 1.2}
_PATIENT = {
    "age": 59,
    "sex": 2,
    "bmi": 32.1,
    "blood_pressure": 101,
    "cholesterol": 157,
    "ldl": 93.2,
    "hdl": 38,
}
_PATIENT |= {"cholesterol_ratio": 4, "log_triglycerides": 4.86, "glucose": 87}
# fmt: off
_TUMOUR = [17.99, 10.38, 122.8, 1001, 0.1184, 0.2776, 0.3001, 0.1471, 0.2419, 0.07871, 1.095, 0.9053, 8.589,
           153.4, 0.006399, 0.04904, 0.05373, 0.01587, 0.03003, 0.006193, 25.38, 17.33, 184.6, 2019, 0.1622,
           0.6656, 0.7119, 0.2654, 0.4601, 0.1189]
_FLOWERS = {
    "X": [[5.1, 3.5, 1.4, 0.2], [4.9, 3.0, 1.4, 0.2], [4.7, 3.2, 1.3, 0.2], [5.7, 4.4, 1.5, 0.4],
          [7.0, 3.2, 4.7, 1.4], [6.4, 3.2, 4.5, 1.5], [5.9, 3.2, 4.8, 1.8], [6.0, 2.7, 5.1, 1.6],
          [6.3, 3.3, 6.0, 2.5], [5.8, 2.7, 5.1, 1.9], [6.3, 2.8, 5.1, 1.5], [6.0, 2.2, 5.0, 1.5]],
    "y": ["setosa"] * 4 + ["versicolor"] * 4 + ["virginica"] * 4,
}
_SCORES = {
    "probabilities": [0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.98, 0.99],
    "y": [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1],
}
# fmt: on
_CUSTOMERS = [
    (2, "basic", "yes"),
    (30, "plus", "no"),
    (5, "plus", "yes"),
    (44, "basic", "no"),
    (12, "basic", "yes"),
]
_CUSTOMERS += [
    (9, "plus", "no"),
    (27, "basic", "yes"),
    (51, "plus", "no"),
    (3, "basic", "yes"),
    (19, "basic", "no"),
]

BODIES: dict[str, dict[str, Any]] = {
    "fit": {
        "Named rows": {
            "model": "churn",
            "target": "left",
            "rows": [dict(zip(("months", "plan", "left"), row, strict=True)) for row in _CUSTOMERS],
        },
        "A straight line": {"model": "line", "X": [[1], [2], [3]], "y": [2, 4, 6]},
    },
    "predict": {
        "A class": {"model": "iris", "rows": [_FLOWER]},
        "A number, with its interval and reasons": {
            "model": "diabetes",
            "rows": [_PATIENT],
            "coverage": 0.9,
            "explain": True,
        },
    },
    "predict_proba": {
        "By name, with a prediction set": {"model": "iris", "rows": [_FLOWER], "coverage": 0.95},
        "By position": {"model": "wdbc", "X": [_TUMOUR]},
    },
    "evaluate": {"Labelled rows": {"model": "iris", **_FLOWERS}},
    "measure_calibration": {
        "Any model's probabilities": {**_SCORES, "bins": 5},
        "A stored model": {"model": "iris", **_FLOWERS},
    },
    "add_calibrator": {"Platt scaling": {"model": "forest", "calibrate": "platt", **_SCORES}},
    "recalibrate": {"Temperature scaling": {"calibrate": "temperature", **_FLOWERS}},
}

PARAMETERS: dict[str, dict[str, str]] = {
    "stored_calibration": {"model": "wdbc"},
    "recalibrate": {"ref": "iris"},
    "delete_model": {"ref": "churn"},
}
"""Values of the parameters of a path or query. Any other path names the model `wdbc`."""
