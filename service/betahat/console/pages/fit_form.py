"""The fields of the form that starts a fit, to and from the options of /fit.

A field names a column or a level by its place, since a browser would change the line ends in its text.
"""

import re
import unicodedata
from typing import Any

from betahat.api.schemas import requests
from betahat.api.text_options import typed_options
from betahat.console.forms import Fields
from betahat.console.pages.model import chosen_options
from betahat.operations.references import DEFAULT_NAME
from betahat_models.options import FitOptions
from betahat_models.tables import cell_text

_PLAIN = ("model", "family", "penalty", "l1_ratio", "splines", "calibrate", "missing", "folds", "threshold")
_READINGS = ("categorical", "numeric")


def first_fields(dataset: dict[str, Any]) -> Fields:
    names = unusable(dataset)
    places = [str(place) for place, column in enumerate(dataset["columns"]) if column["name"] in names]
    return Fields([("model", _model_name(dataset["name"])), *(("exclude", place) for place in places)])


def unusable(dataset: dict[str, Any]) -> set[str]:
    """The columns that a fit would refuse as they are."""
    warned = {warning.get("column") for warning in dataset["warnings"] if warning["code"] == "column_unusable"}
    return {
        column["name"] for column in dataset["columns"] if column["type"] == "unreadable" or column["name"] in warned
    }


def options_of(fields: Fields, columns: list[dict[str, Any]]) -> dict[str, Any]:
    """They are only given their types here: /fit checks them."""
    names = {str(place): column["name"] for place, column in enumerate(columns)}
    options = typed_options([(name, fields.get(name, "").strip()) for name in _PLAIN], requests.FIT)
    options |= {role: names[fields[role]] for role in FitOptions.roles() if fields.get(role) in names}
    if typed := fields.get("target_name"):
        options["target"] = typed
    elif fields.get("target") in names:
        levels = {str(place): level["value"] for place, level in enumerate(columns[int(fields["target"])]["levels"])}
        options["positive_class"] = levels.get(fields.get(f"positive-{fields['target']}", ""))
    roles, left_out = [options.get(role) for role in FitOptions.roles()], set(fields.getlist("exclude"))
    features = {place: name for place, name in names.items() if name not in roles}
    options["exclude"] = [name for place, name in features.items() if place in left_out]
    for reading in _READINGS:
        options[reading] = [
            name for place, name in features.items() if fields.get(f"read-{place}") == reading and place not in left_out
        ]
    return {name: value for name, value in options.items() if value is not None and value != []}


def fields_like(report: dict[str, Any], columns: list[dict[str, Any]]) -> Fields:
    """The form as it would be filled in to fit this version."""
    options = chosen_options(report) | {"model": report["model"]}
    pairs = [(name, cell_text(options[name])) for name in _PLAIN if name in options]
    positive = None if "positive_class" not in options else cell_text(options["positive_class"])
    lists = {name: set(map(cell_text, value)) for name, value in options.items() if isinstance(value, list)}
    for place, column in enumerate(columns):
        name = column["name"]
        pairs += [(role, str(place)) for role in FitOptions.roles() if options.get(role) == name]
        pairs += [(f"read-{place}", reading) for reading in _READINGS if name in lists.get(reading, ())]
        if name == options.get("target"):
            levels = enumerate(column["levels"])
            pairs += [(f"positive-{place}", str(at)) for at, level in levels if level["value"] == positive]
        elif name in lists.get("exclude", ()) or name not in lists.get("features", [name]):
            pairs.append(("exclude", str(place)))
    return Fields(pairs)


def _model_name(file: str | None) -> str:
    """A suggestion: `Kündigungen Q3.xlsx` gives `kundigungen-q3`."""
    stem = unicodedata.normalize("NFKD", (file or "").partition(".")[0]).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[a-z0-9]+", stem.lower()))[:40] or DEFAULT_NAME
