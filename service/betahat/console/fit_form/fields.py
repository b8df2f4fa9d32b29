"""The form's fields as the options of /fit, and the options of a version or a job as a filled-in form."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, urlencode

from betahat.api.options import typed_options
from betahat.api.schemas.requests import FitRequest
from betahat.console.fit_form.columns import Column
from betahat.console.fit_form.options import CONTROLS, Control
from betahat.console.visit import Fields
from betahat.operations.registry import DEFAULT_NAME
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, OptionError, quote
from betahat_models.families.registry import matching
from betahat_models.options import FitOptions
from betahat_models.schema.outcome import match_class
from betahat_models.tables import cell_text, fold

Columns: TypeAlias = Mapping[str, Column]
Pairs: TypeAlias = list[tuple[str, str]]

_READINGS = ("categorical", "numeric", "free_text")


def first_fields(file: str | None, columns: Columns) -> Fields:
    """Fill in a new form: `Kündigungen Q3.xlsx` suggests the name `kundigungen-q3`, and faulty columns are left out."""
    stem = unicodedata.normalize("NFKD", (file or "").partition(".")[0]).encode("ascii", "ignore").decode()
    name = "-".join(re.findall(r"[a-z0-9]+", stem.lower()))[:40] or DEFAULT_NAME
    return Fields([("model", name), *(("exclude", index) for index, column in columns.items() if column.fault)])


def left_out(fields: Fields) -> set[str]:
    """List the columns to leave out. Beside a fault that is one of several ways out, and not a box to tick."""
    chosen = (name.removeprefix("read-") for name, text in fields.multi_items() if text == "exclude")
    return {*fields.getlist("exclude"), *chosen}


def controls_in_use(fields: Fields) -> set[str]:
    """Name the options whose controls have been set, and `others` if anything is typed there."""
    filled = {name for name, text in fields.multi_items() if text}
    used = {name.removesuffix("-in") for name in filled} & {*CONTROLS, "others"}
    kinds = {"pairs": bool(chosen_pairs(fields)), "levels": any(name.startswith("level-") for name in filled)}
    return used | {name for name, control in CONTROLS.items() if kinds.get(control.kind)}


def with_typed_target(fields: Fields, columns: Columns) -> Fields:
    """Choose the column whose name was typed, so that it is listed like any other."""
    if (index := _Names(columns).find(fields.get("target_name") or None)) is None:
        return fields
    return Fields(
        [*(pair for pair in fields.multi_items() if pair[0] not in ("target", "target_name")), ("target", index)]
    )


# From the fields to the options.


def options_of(fields: Fields, columns: Columns) -> dict[str, Any]:
    """Make the options that a form stands for. They only get their types here: /fit checks them."""
    target = None if fields.get("target_name") else columns.get(fields.get("target", ""))
    options = {"model": fields.get("model", "").strip(), "target": target.name if target else fields.get("target_name")}
    for control in CONTROLS.values():
        options[control.name] = _value(control, fields, columns)
    options |= _of_columns(fields, columns, {options[role] for role in FitOptions.roles()})
    others = typed_options(parse_qsl(fields.get("others", "").strip(), keep_blank_values=True), FitRequest)
    if target is not None:
        options |= _of_target(target, fields, options | others)
    return {name: value for name, value in options.items() if value not in (None, "", [])} | others


def _value(control: Control, fields: Fields, columns: Columns) -> Any:
    text = fields.get(control.name, "").strip()
    if control.kind == "column":
        return columns[text].name if text in columns else None
    if text:
        return typed_options([(control.name, text)], FitRequest)[control.name]
    if control.kind == "columns":
        return [columns[index].name for index in fields.getlist(f"{control.name}-in") if index in columns]
    if control.kind == "pairs":
        pairs = [[columns[index].name for index in pair if index in columns] for pair in chosen_pairs(fields)]
        if lone := [pair[0] for pair in pairs if len(pair) == 1]:
            raise OptionError("invalid_option", f"{control.name} needs a second column to go with {quote(lone[0])}")
        return [pair for pair in pairs if pair]
    if control.kind == "levels":
        chosen = ((column, fields.get(f"level-{index}", "")) for index, column in columns.items())
        return [f"{column.name}={level}" for column, at in chosen if at and (level := _levels(column).get(at))]
    return None


def chosen_pairs(fields: Fields) -> Pairs:
    return [pair for pair in zip(fields.getlist("first"), fields.getlist("second"), strict=False) if any(pair)]


def _levels(column: Column) -> dict[str, str]:
    return {str(index): level["value"] for index, level in enumerate(column.profile["levels"])}


def _of_columns(fields: Fields, columns: Columns, with_roles: set[Any]) -> dict[str, Any]:
    """Gather what was chosen beside each column. A setting there, such as `bad_cells=gap`, holds for the whole file."""
    unused = left_out(fields)
    lists: dict[str, list[str]] = {name: [] for name in ("exclude", *_READINGS)}
    settings: dict[str, tuple[str, Column]] = {}
    for index, column in columns.items():
        reading = "exclude" if index in unused else fields.get(f"read-{index}", "")
        if not reading and column.profile["type"] == "number" and fields.get(f"level-{index}"):
            reading = "categorical"  # Only levels have a reference.
        if reading in lists and column.name not in with_roles:
            lists[reading].append(column.name)
        elif "=" in reading:
            name, _, text = reading.partition("=")
            chosen, first = settings.setdefault(name, (text, column))
            if chosen != text:
                both = f"{quote(first.name)} and {quote(column.name)}"
                raise conflict(f"a file is read in one way, so choose the same for {both}; exclude leaves one out")
    pairs = [(name, text) for name, (text, _) in settings.items()]
    if (time := columns.get(fields.get("time", ""))) and time.profile["missing_count"] and fields.get("untimed"):
        pairs.append(("missing", "drop"))
    pairs += [(name, fields[name]) for name in dict(pairs) if fields.get(name)]  # Its own control must agree.
    return lists | typed_options(pairs, FitRequest)


def _of_target(target: Column, fields: Fields, options: Mapping[str, Any]) -> dict[str, Any]:
    """Give the positive class or the order of the grades, and refuse a target that needs a second look."""
    if options["event"] or options["trials"]:
        return {}
    if target.is_constant:
        detail = f"column {quote(target.name)} has no two different values, so there is nothing to predict"
        raise DataError("too_few_classes", detail)
    if target.doubt and not fields.get(f"sure-{target.index}"):
        raise DataError("doubtful_target", f"column {quote(target.name)} {target.doubt}")
    families = matching(options["family"] or "auto", options["loss"], options["link"])
    if families and families[0].is_ordered:
        return {"classes": _grades(target, fields)}
    if not target.pair or not any(family.kind == "classes" for family in families):
        return {}
    return {"positive_class": target.positive_class(fields.get(f"positive-{target.index}", ""))}


def _grades(target: Column, fields: Fields) -> list[str]:
    """Order the grades as they were numbered. One with no number is left for the fit to ask about."""
    typed = {grade: fields.get(f"rank-{target.index}-{at}", "").strip() for at, grade in enumerate(target.classes)}
    ranks = {grade: text for grade, text in typed.items() if text}
    if not all(text.isascii() and text.isdigit() for text in ranks.values()) or len(set(ranks.values())) < len(ranks):
        raise OptionError("invalid_option", "classes needs another whole number for each grade, from 1 for the lowest")
    return sorted(ranks, key=lambda grade: float(ranks[grade]))


# From the options to the fields.


class _Names:
    """Finds a column's index by its name, which an option may give in any case."""

    def __init__(self, columns: Columns) -> None:
        self._indices = {fold(column.name): index for index, column in columns.items()}
        self._indices |= {column.name: index for index, column in columns.items()}

    def find(self, name: object) -> str | None:
        return self._indices.get(name, self._indices.get(fold(name))) if isinstance(name, str) else None

    def split(self, text: str, sign: str) -> Iterator[tuple[str, str]]:
        """Cut a text at each sign that has a column before it, and give that column and the rest."""
        for at in (match.start() for match in re.finditer(sign, text)):
            if (index := self.find(text[:at].strip("`"))) is not None:
                yield index, text[at + 1 :]


def fields_of(options: Mapping[str, Any], columns: Columns) -> Fields:
    """Fill in the form as it would be to send these options. What its controls cannot show goes under `others`."""
    names = _Names(columns)
    pairs: Pairs = [("model", options.get("model") or "")]
    others: Pairs = []
    for name, value in options.items():
        if name in CONTROLS:
            shown = _filled(CONTROLS[name], value, columns, names)
        elif name in ("positive_class", "classes"):
            shown = _target_filled(name, value, columns.get(names.find(options.get("target")) or ""))
        else:
            continue
        pairs += shown or []
        others += [(name, _as_text(value))] * (shown is None)
    if (target := names.find(options.get("target"))) is not None:
        pairs += [("target", target), (f"sure-{target}", "yes")]
    lists = {
        name: set(map(names.find, options[name]))
        for name in ("features", "exclude", *_READINGS)
        if options.get(name) is not None
    }
    for index in columns:
        pairs += [(f"read-{index}", reading) for reading in _READINGS if index in lists.get(reading, ())]
        if index != target and (index in lists.get("exclude", ()) or index not in lists.get("features", [index])):
            pairs.append(("exclude", index))
    return _beside_faults(Fields([*pairs, ("others", urlencode(others, safe=",:=<>()/"))]), columns)


def _filled(control: Control, value: Any, columns: Columns, names: _Names) -> Pairs | None:
    """Give the fields that show an option's value, or None if its control cannot."""
    if control.kind == "column":
        index = names.find(value)
        return [] if not isinstance(value, str) else None if index is None else [(control.name, index)]
    if control.kind in ("text", "choice") or value in control.words:
        text = _as_text(value)
        return None if not text else [(control.name, "" if text == control.unset and control.words else text)]
    pairs: Pairs = []
    for item in value if isinstance(value, list) else [value]:
        if (fields := next(_item_fields(control, item, columns, names), None)) is None:
            return None
        pairs += fields
    return pairs


def _item_fields(control: Control, item: Any, columns: Columns, names: _Names) -> Iterator[Pairs]:
    """Give each way in which a control can show one of its columns, pairs or levels."""
    if control.kind == "columns":
        if (index := names.find(item)) is not None:
            yield [(f"{control.name}-in", index)]
    elif control.kind == "levels":
        for index, level in names.split(item, "="):
            yield from ([(f"level-{index}", at)] for at, text in _levels(columns[index]).items() if text == level)
    elif isinstance(item, str):
        sides = ((first, names.find(rest.strip("`"))) for first, rest in names.split(item, ":"))
        yield from ([("first", first), ("second", second)] for first, second in sides if second is not None)
    elif len(indices := [index for name in item if (index := names.find(name)) is not None]) == len(item) == 2:
        yield list(zip(("first", "second"), indices, strict=True))


def _target_filled(name: str, value: Any, target: Column | None) -> Pairs | None:
    if target is None or not (target.pair if name == "positive_class" else target.classes):
        return None
    if name == "positive_class":
        at = match_class(target.pair, value)
        return None if at is None else [(f"positive-{target.index}", str(at))]
    indices = [match_class(target.classes, grade) for grade in value]
    return None if None in indices else [(f"rank-{target.index}-{at}", str(rank)) for rank, at in enumerate(indices, 1)]


def _beside_faults(fields: Fields, columns: Columns) -> Fields:
    """Move a setting that mends some columns from the options to those columns, so that it stands in one place."""
    unused = left_out(fields)
    settings = {f"{name}={text}": name for name, text in fields.multi_items() if name in CONTROLS}
    mended = {
        f"read-{index}": setting
        for index, column in columns.items()
        if column.fault and index not in unused and f"read-{index}" not in fields
        for setting in column.remedies
        if setting in settings
    }
    moved = {settings[setting] for setting in mended.values()}
    return Fields([*(pair for pair in fields.multi_items() if pair[0] not in moved), *mended.items()])


def _as_text(value: Any) -> str:
    """Write an option as a query has it. A list within a list is a pair of columns."""
    if isinstance(value, dict):
        value = [f"{name}={cell_text(item)}" for name, items in value.items() for item in items]
    if not isinstance(value, list):
        return cell_text(value)
    return ",".join(
        ":".join(f"`{name}`" for name in item) if isinstance(item, list) else cell_text(item) for item in value
    )
