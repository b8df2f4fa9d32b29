"""A model as one file, and back. Reading trusts nothing: every type, shape and range is checked.

To store one more attribute, add a row to its object's table below, with `since` for the format that first has it.
"""

from dataclasses import asdict, replace
from functools import partial
from typing import Any, get_args

import numpy as np

from betahat_models.calibration.calibrator import CERTAIN, Calibrator
from betahat_models.calibration.report import HEADLINE
from betahat_models.core import container
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.container import Array, Choice, Field, Fields, Members, Number, Record, require
from betahat_models.core.statistics import Covariance, Weighting, WeightKind, are_counts
from betahat_models.families.registry import FAMILIES, LossName, matching
from betahat_models.model.answers import headline, identity, offset_columns
from betahat_models.model.baseline import EDGES, MAX_FEATURES, MAX_LEVELS, SLOTS, Baseline, Fingerprint
from betahat_models.model.predictor import SOURCES, Evidence, HeldOut, ModelState, Predictor
from betahat_models.model.scorecard import totals_fit
from betahat_models.model.scorer import Scorer
from betahat_models.options import Activation, Method
from betahat_models.schema.columns import LARGEST
from betahat_models.schema.features import Feature, FeatureType
from betahat_models.schema.outcome import Outcome
from betahat_models.schema.roles import Offset, OffsetRole
from betahat_models.schema.schema import Schema
from betahat_models.tables import cell_text
from betahat_models.tables.cells import DATE_ORDERS, NO_STYLE, Notation, Style
from betahat_models.tables.marks import MOST_MARKS
from betahat_models.terms.design import Design
from betahat_models.terms.registry import KINDS
from betahat_models.terms.term import Stored, Term

_MOST_PADDING = 2**25
"""Scoring gives each dropped column a coefficient of 0 for each score. No file may ask for more of those."""


def _marks(stored: list[Any]) -> tuple[str | float, ...]:
    number = partial(container.number, what="a missing value", low=-1e300, high=1e300)
    return tuple(mark if type(mark) is str else float(number(mark)) for mark in stored)


def _style(stored: dict[str, Any]) -> Style:
    require(stored.keys() <= set(Style._fields), "a column's style")
    style = Style(**stored)
    Notation(style.decimal, style.date_format)  # It refuses any that no option could have.
    require(type(style.unit) is str and len(style.unit) <= 10 and type(style.is_large) is bool, "a column's style")
    return style


_STYLE = Field(
    holds=lambda style: type(style) is dict,
    decode=_style,
    encode=lambda style: {name: value for name, value in zip(Style._fields, style, strict=True) if value},
    since=4,
    before=NO_STYLE,
)
_TEXT = Field(holds=lambda text: type(text) is str)
_MARKS = Field(holds=lambda marks: type(marks) is list and len(marks) <= MOST_MARKS, decode=_marks, since=2, before=())
_BASE_RATES = Array(("classes",), 1e-300, 1.000001)

_OUTCOME: Fields = {
    "name": replace(_TEXT, optional=True),
    "classes": Field(holds=lambda x: type(x) in (bool, float, str) or (type(x) is int and abs(x) < 2**63), many=True),
    "positive": Choice((None, 0, 1)),
    "soft": Choice(),
    "missing_values": _MARKS,
    "positive_guessed": Choice(since=2, before=False),
    "paired": replace(_TEXT, optional=True, since=3),
    "style": _STYLE,
}
_FEATURE: Fields = {
    "name": _TEXT,
    "type": Choice(get_args(FeatureType)),
    "has_gaps": Choice(),
    "low": Number(of_rows=True, before=-LARGEST),
    "high": Number(of_rows=True, before=LARGEST),
    "levels": Field(holds=lambda levels: type(levels) is list and set(map(type, levels)) <= {str}, decode=tuple),
    "missing_values": _MARKS,
    "floor": Number(since=2, of_rows=True, before=0.0),
    "is_stated": Choice(since=4, before=False),
    "takes_gaps": Choice(since=4, before=True),
    "style": _STYLE,
}
_OFFSET: Fields = {
    "role": Choice(get_args(OffsetRole)),
    "name": _TEXT,
    "missing_values": _MARKS,
    "low": Number(-1e101, 1e101, of_rows=True, before=-LARGEST),
    "high": Number(-1e101, 1e101, of_rows=True, before=LARGEST),
    "mean": Number(-1e101, 1e101),
    "style": _STYLE,
}
_SCHEMA: Fields = {
    "features": Record(Feature, _FEATURE, many=True),
    "offsets": Record(Offset, _OFFSET, many=True, since=2, before=()),
    "missing": Choice(("impute", "error", "drop")),
    "unseen": Choice(("warn", "error")),
    "unnamed_width": Number(0, 1e9, int),
}
_DESIGN: Fields = {
    "intercept": Choice(),
    "kept": Array(low=0, high=1, is_mask=True),
    "fill": Array(("numbers",), -1e100, 1e100),
    "means": Array(("columns",), -1e101, 1e101),
    "shares": Array(low=0, high=1, many=True),
}
_SCORER: Fields = {
    "coefficients": Array((None, "columns")),
    "output": Array((None, None), optional=True),
    "activation": Choice(get_args(Activation)),
    "tau": Number(1e-3, 100, optional=True),
}
_CALIBRATOR: Fields = {
    "method": Choice(("none", *get_args(Method))),
    "slope": Number(),
    "floor": Number(-1e150, 0),
    "on_log_odds": Choice(since=2, before=False),
    "base_rates": _BASE_RATES,
    "offsets": Array(("classes",), -1e150, 1e150, optional=True),
    "prevalence": Array(("classes",), 1e-300, 1, optional=True),
    "curves": Array((2, None), -CERTAIN, CERTAIN, many=True),
}
_COVARIANCE: Fields = {
    "df": Number(5e-324, 1e150, optional=True),
    "residual_sd": Number(0, 1e150, optional=True),
    "robust_df": Number(0, 1e150, optional=True, since=2),
    "root": Array(("parameters", "parameters")),
}
_HELD_OUT: Fields = {
    "source": Choice(SOURCES),
    "row_count": Number(1, 1e15, int),
    "weights": Array(("rows",), 1e-12, 1e12),
    "y": Array(("rows", "answers"), low=0),
    "scores": Array(("rows", "answers"), -1e250, 1e250),
    "repaired": Array(("rows", "answers"), -1e250, 1e250, optional=True),
    "counts": Array(("rows", 2), -1e250, 1e250, optional=True, since=3),
}
_WEIGHTING: Fields = {
    "kind": Choice((None, *get_args(WeightKind))),
    "design_effect": Number(1, 1e30, since=2, before=1.0),
    "of_trials": Choice(since=3, before=False),
    "is_implied": Choice(since=3, before=False),
}
_FINGERPRINT: Fields = {
    "total": Field(holds=lambda digits: len(digits) <= 16, decode=partial(int, base=16), encode="{:x}".format),
    "share": Number(0, 1),
    "marks": Field(
        holds=lambda digits: 8 * len(bytes.fromhex(digits)) == SLOTS, decode=bytes.fromhex, encode=bytes.hex
    ),
    "chance": Number(0, 1),
}
_PREDICTOR: Fields = {
    "base_rates": replace(_BASE_RATES, optional=True),
    "threshold": Number(0, 1, optional=True),
    "calibrator": Record(Calibrator, _CALIBRATOR, optional=True),
}
_STATE: Fields = {
    "spread": Record(Covariance, _COVARIANCE, optional=True),
    "bin_totals": Array((None, 2), 0, 1e100, many=True, since=3, before=()),
    "fingerprints": Record(Fingerprint, _FINGERPRINT, many=True, since=2, before=()),
}


def write_predictor(predictor: Predictor, members: Members) -> dict[str, Any]:
    """Store all that a prediction is worked out from."""
    family = predictor.outcome.family
    model = members.write(predictor, _PREDICTOR)
    model["outcome"] = {"family": family.name, "loss": family.loss_name, "link": family.link_name}
    model["outcome"] |= members.write(predictor.outcome, _OUTCOME, "outcome/")
    model["outcome"]["settings"] = members.write(family, family.stored, "settings/")
    model["scorer"] = None
    if predictor.scorer is not None:
        design = predictor.scorer.design
        model["scorer"] = members.write(predictor.scorer, _SCORER) | members.write(design.schema, _SCHEMA)
        model["scorer"] |= members.write(design, _DESIGN, "design/")
        model["scorer"]["terms"] = []
        for index, term in enumerate(design.terms):
            learnt = members.write(term, term.fields, f"design/terms/{index}/")
            model["scorer"]["terms"].append({"kind": term.kind, "inputs": list(term.inputs), **learnt})
    return model


def read_predictor(model: dict[str, Any], members: Members) -> Predictor:
    """Read what `write_predictor` stored. Its parts are checked one by one, and together by `check_predictor`."""
    outcome = _outcome(model["outcome"], members)
    count = len(outcome.classes)
    members.sizes = {"classes": count, "answers": count or 1}
    scorer = None if model["scorer"] is None and count else _scorer(model["scorer"], outcome, members)
    return Predictor(outcome, scorer, **members.read(model, _PREDICTOR))


def dump(state: ModelState) -> bytes:
    """Write a model's artifact."""
    members = Members({})
    model = write_predictor(state, members) | members.write(state, _STATE) | {"held_out": None}
    documents: dict[str, Any] = {"model": model, "report": state.report}
    if state.evidence is not None:
        held, documents["calibration"] = state.evidence
        model["held_out"] = members.write(held, _HELD_OUT, "held_out/") | members.write(held.weighting, _WEIGHTING)
    if state.baseline is not None:
        # A document, which a reader that does not know it passes over, where it would refuse an array.
        documents["baseline"] = asdict(state.baseline)
    if state.summaries is not None:
        documents[container.SUMMARIES] = state.summaries
    return container.pack(documents, members.arrays)


def load(content: bytes, max_bytes: int = 2**31) -> ModelState:
    """Read and check an artifact of any format version."""
    with container.any_failure_as_damage("it cannot be read as a model"):
        documents, members = container.unpack(content, max_bytes)
        if members.version == 1:
            _upgrade(documents, members.arrays)
        model = documents["model"]
        repair = documents["report"].get("repair") or {}
        predictor = replace(
            read_predictor(model, members),
            input_classes=repair.get("input_classes"),
            intercept_shift=np.atleast_1d(repair["prevalence_shift"]) if repair.get("shift_in_intercept") else None,
        )
        outcome = predictor.outcome
        held = None if model["held_out"] is None else _held_out(model["held_out"], outcome, members)
        baseline = documents.get("baseline")
        state = ModelState(
            **vars(predictor) | members.read(model, _STATE),
            report=documents["report"],
            evidence=None if held is None else Evidence(held, documents["calibration"]),
            baseline=None if baseline is None else _baseline(baseline, predictor.scorer, len(outcome.classes)),
            summaries=documents.get(container.SUMMARIES),
        )
        check_predictor(state)
        _check_evidence(state)
        _check_report(state)
    require(not members.arrays, f"its list of members, with {next(iter(members.arrays), '')!r},")
    return state


def check_predictor(state: Predictor) -> None:
    """Require that a model has just the parts that its outcome calls for, and that they fit each other."""
    count = len(state.outcome.classes)
    scorer = state.scorer
    calibrator = state.calibrator
    require((calibrator is not None) == bool(count) >= (state.base_rates is not None), "the calibrator or base_rates")
    require((state.threshold is None) == (state.outcome.positive is None), "the threshold")
    if calibrator is not None:
        curves = calibrator.curves
        require(len(curves) == (calibrator.method == "isotonic") * (1 if count == 2 else count), "the isotonic curves")
        require(all(np.all(np.diff(x) > 0) and y.min() > 0 and y.max() < 1 for x, y in curves), "an isotonic curve")
        require(calibrator.on_log_odds or all(x[0] >= 0 and x[-1] <= 1 for x, _ in curves), "an isotonic curve")
    if state.spread is not None and (
        scorer is None or scorer.output is not None or state.outcome.family.score_per_class
    ):
        raise container.damaged("only a model with one linear score has a covariance")
    if (shift := state.intercept_shift) is not None:
        fits = scorer is not None and shift.shape == (len(scorer.coefficients),) and np.abs(shift).max() < 1e4
        require(fits, "the shift of the intercept")
    order = state.outcome.classes if state.input_classes is None else state.input_classes
    require(sorted(map(repr, order)) == sorted(map(repr, state.outcome.classes)), "the order of the input's classes")


def _check_evidence(state: ModelState) -> None:
    """Require that what was measured fits this model, and that one with no evidence has nothing made from rows."""
    if state.evidence is None:
        of_rows = (state.spread, state.baseline, state.summaries, state.bin_totals, state.fingerprints)
        require(not any(of_rows), "a model with no held-out rows")
        return
    held, calibration = state.evidence
    calibrator = state.calibrator
    require((state.base_rates is None) == (calibrator is None), "base_rates")
    require((held.repaired is not None) == bool(calibrator and calibrator.changes), "held_out/repaired")
    require(len(state.fingerprints) <= 2, "the list of fingerprints")
    require(totals_fit(state), "the shape of bin_totals")
    names = HEADLINE if state.outcome.classes else ("kind", "method")
    require(all(name in calibration for name in names), "the calibration")
    require(calibrator is None or calibration["method"] == calibrator.method, "the calibration's method")


def _check_report(state: ModelState) -> None:
    """Require that the stored report describes this model."""
    features = [] if state.scorer is None else [feature.describe() for feature in state.scorer.design.schema.features]
    described = identity(state) | offset_columns(state) | {"features": features, "calibration": headline(state)}
    agrees = all(state.report.get(name) == value for name, value in described.items())
    require(agrees, "the report, which is of another model,")


def _outcome(entry: dict[str, Any], members: Members) -> Outcome:
    name = container.choice(entry["family"], "the family", tuple(FAMILIES))
    families = matching(name, container.choice(entry["loss"], "the loss", get_args(LossName)), entry.get("link"))
    fields = members.read(entry, _OUTCOME, "outcome/")
    classes = fields["classes"]
    require(len(set(map(cell_text, classes))) == len(classes), "the list of classes")
    require(families and not families[0].class_refusal(classes), "the family, for these classes and this loss,")
    require((fields["positive"] is not None) == (len(classes) == 2), "the positive class")
    require(len(classes) == 2 or not fields["soft"], "soft")
    settings = members.read(entry["settings"], families[0].stored if members.version > 1 else {}, "settings/")
    return Outcome(family=families[0].with_settings(settings), **fields)


def _scorer(entry: dict[str, Any], outcome: Outcome, members: Members) -> Scorer:
    scorer = Scorer(_design(entry, members), **members.read(entry, _SCORER))
    count = len(scorer.coefficients)
    scores = outcome.score_count
    fits = count == scores if scorer.output is None else scorer.output.shape == (scores, 1 + count)
    members.sizes["parameters"] = scorer.design.width + scores - 1
    padding = count * np.count_nonzero(~scorer.design.kept)
    require(fits and scorer.coefficients.size and padding <= _MOST_PADDING, "the shape of coefficients")
    require((scorer.tau is not None) == outcome.family.normalises_scores, "tau")
    roles = [offset.role for offset in scorer.design.schema.offsets]
    require(len(set(roles)) == len(roles) and not (roles and outcome.family.score_per_class), "an offset")
    return scorer


def _design(entry: dict[str, Any], members: Members) -> Design:
    schema = Schema(**members.read(entry, _SCHEMA))
    if members.version < 4:
        schema = _with_one_style(schema, entry)
    count = len(schema.features)
    require(len({feature.name for feature in schema.features}) == count, "the list of features")
    require(all(feature.low <= feature.high for feature in schema.features), "a feature's range")
    members.sizes["numbers"] = len(schema.numbers)
    fields = members.read(entry, _DESIGN, "design/")
    require(list(map(len, fields["shares"])) == [len(text.level_names) for text in schema.texts], "design/shares")
    kinds = {kind.kind: kind for kind in KINDS}
    terms: list[Term] = []
    for index, listed in enumerate(entry["terms"]):
        kind = kinds[container.choice(listed["kind"], "the kind of a term", tuple(kinds))]
        inputs = container.distinct_indices(listed["inputs"], "a term's features", count, count, rising=False)
        learnt = members.read(listed, kind.fields, f"design/terms/{index}/")
        terms.append(kind.load(Stored(schema, fields["shares"], tuple(inputs.tolist()), learnt), terms))
    mains = [index for term in terms if term.is_main for index in term.inputs]
    require(sorted(mains) == list(range(count)), "the list of terms")
    design = Design(schema, terms=tuple(terms), **fields)
    require(len(design.kept) == sum(term.width for term in terms), "the shape of design/kept")
    require(design.width == design.intercept + design.kept.sum(), "the shape of design/means")
    return design


def _held_out(entry: dict[str, Any], outcome: Outcome, members: Members) -> HeldOut:
    weighting = Weighting(**members.read(entry, _WEIGHTING, "held_out/"))
    held = HeldOut(weighting=weighting, **members.read(entry, _HELD_OUT, "held_out/"))
    require(0 < len(held.y) <= held.row_count, "the held-out row count")
    if outcome.family.is_censored:
        require(np.all(np.count_nonzero(held.y, axis=1) == 1), "a held-out time")
    elif outcome.classes:
        require(held.y.max() <= 1 and np.allclose(held.y.sum(axis=1), 1), "a held-out label")
    require(held.counts is None or (outcome.family.counts and weighting.kind != "precision"), "held_out/counts")
    require(not weighting.of_trials or outcome.family.takes_trials, "held_out/of_trials")
    return held


def _baseline(entry: dict[str, Any], scorer: Scorer | None, count: int) -> Baseline:
    def array(name: str, shape: tuple[int, ...], low: float, high: float) -> Floats:
        return container.listed_array(entry[name], f"the baseline's {name}", shape, low, high)

    def indices(values: Any, size: int, most: int = MAX_LEVELS) -> Integers:
        return container.distinct_indices(values, "a list of indices in the baseline", size, most)

    schema = Schema(()) if scorer is None else scorer.design.schema
    numbers = indices(entry["numbers"], len(schema.numbers), MAX_FEATURES)
    texts = indices(entry["texts"], len(schema.texts), MAX_FEATURES - len(numbers))
    sizes = [len(schema.texts[text].levels) for text in texts] + [count] * (count > 2)
    levels = tuple(indices(codes, size) for codes, size in zip(entry["levels"], sizes, strict=True))
    edges = array("edges", (1 + len(numbers), EDGES), -1e250, 1e250)
    require(np.all(np.diff(edges) >= 0), "the order of the baseline's edges")
    rows = float(container.number(entry["row_count"], "the baseline's row count", 0.5, 1e30))
    baseline = Baseline(rows, numbers, edges, texts, levels, np.empty(0), array("residuals", (2,), -100, 100))
    names = ["shares"] + ["case_shares"] * (entry.get("case_shares") is not None)
    shares = {name: array(name, (int(baseline.starts[-1]),), 0, 1.001) for name in names}
    sums = np.add.reduceat(list(shares.values()), baseline.starts[:-1], axis=1)
    require(np.allclose(sums, 1, atol=1e-3), "a sum of the baseline's shares")
    information = float(container.number(entry["information"], "the baseline's information", 0, 1e100))
    return replace(baseline, shares=shares["shares"], case_shares=shares.get("case_shares"), information=information)


def _upgrade(documents: dict[str, Any], arrays: dict[str, Floats]) -> None:
    """Restate format 1, so that it answers as it always has. The result passes the same checks as any other."""
    model = documents["model"]
    model["outcome"]["settings"] = {}
    weights = arrays["held_out/weights"]
    model["held_out"]["kind"] = None if np.all(weights == 1) else "counts" if are_counts(weights) else "sampling"
    if "baseline" in documents:
        documents["baseline"]["information"] = 0
    if model["scorer"] is not None:
        model["scorer"]["terms"] = _upgraded_terms(model["scorer"]["features"], arrays)


def _with_one_style(schema: Schema, entry: dict[str, Any]) -> Schema:
    """Give every column the notation that formats 1 to 3 kept for the whole training file."""
    has_commas = container.choice(entry["decimal_comma"], "decimal_comma", (False, True))
    order = container.choice(entry["date_order"], "date_order", (None, *DATE_ORDERS))
    style = Style("," if has_commas else None, order, is_large=has_commas)
    offsets = tuple(replace(offset, style=style) for offset in schema.offsets)
    return replace(schema, offsets=offsets).with_features(replace(number, style=style) for number in schema.numbers)


def _upgraded_terms(features: list[dict[str, Any]], arrays: dict[str, Floats]) -> list[dict[str, Any]]:
    """List the terms, and put their arrays in place of format 1's knots and its (feature, part) pair for each column.

    A number's parts are its value, 0, its gaps, 1, and then its B-splines.
    """
    terms: list[dict[str, Any]] = []
    columns: list[tuple[int, int]] = []
    for index, feature in enumerate(sorted(features, key=lambda feature: feature["type"] == "text")):
        parts = [0, 1] if feature["has_gaps"] else [0]
        if feature["type"] == "text":
            parts = list(range(len(feature["levels"]) + bool(feature["has_gaps"])))
            terms.append({"kind": "levels", "inputs": [index]})
        elif (knots := arrays.pop(f"design/knots/{index}", None)) is not None:
            parts += range(2, 4 + len(knots))
            arrays[f"design/terms/{len(terms)}/knots"] = knots
            terms.append({"kind": "spline", "inputs": [index]})
        elif terms and terms[-1]["kind"] == "numbers":
            terms[-1]["inputs"].append(index)
        else:
            terms.append({"kind": "numbers", "inputs": [index]})
        columns += [(index, part) for part in parts]
    pairs = [tuple(pair) for pair in arrays.pop("design/parts").tolist()]
    kept = set(pairs)
    require(pairs == [column for column in columns if column in kept], "a term")
    arrays["design/kept"] = np.array([column in kept for column in columns], dtype=np.int64)
    return terms
