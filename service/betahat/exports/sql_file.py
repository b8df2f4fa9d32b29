"""A model as one SELECT: its columns, its steps, and where it differs from the service.

SQL has no variables, and a value that is written out at each use can double the query at every turn. So values that are
used twice are named, in a chain of steps that each select from the one before.
"""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from betahat.exports.differences import differences
from betahat.exports.sql_dialects import DIALECTS, Dialect
from betahat.exports.sql_scalars import Scalar, Scalars, too_large
from betahat_models.core.errors import Notice, OptionError, listed, quote
from betahat_models.model.predictor import CALIBRATOR_INPUT, Predictor, served_expression
from betahat_models.schema.features import Feature
from betahat_models.tables import cell_text

MOST_COLUMNS = 1_000
"""Of features and outputs together."""
_WIDEST_STEP = 1_600
"""PostgreSQL selects at most 1,664 columns, and SQLite 2,000."""
_MOST_JOINS = 60
"""MySQL joins at most 61 tables."""
_DEEPEST = 50
"""Of the 100 symbols that SQLite's parser can hold, the rest of the query takes about 40."""
_MOST_REPEATED = 90
"""A value is written out at each use if that takes at most so many characters, which keeps the steps few and narrow."""


def sql_file(
    predictor: Predictor, model: str, version: int, dialect_name: str, table: str
) -> tuple[bytes, list[Notice]]:
    dialect = DIALECTS[dialect_name]
    classes = predictor.outcome.classes
    features = predictor.inputs
    if predictor.scorer is None:
        given = predictor.input_classes or classes
        features = tuple(Feature(f"{CALIBRATOR_INPUT}_{cell_text(label)}", "number") for label in given)
    if len(features) + len(classes) > MOST_COLUMNS:
        raise too_large(f"it has more than {MOST_COLUMNS:,} features and classes")
    names = [feature.name for feature in features]
    _check_distinct(dialect, names)
    wanted = [f"probability_{cell_text(label)}" for label in classes] or ["prediction"]
    outputs = _output_names(dialect, wanted, names)
    # The table's other columns are not known, so the query's own names hold a digest that nobody's column has.
    prefix = "v" + hashlib.sha256(repr([table, names]).encode()).hexdigest()[:6]
    columns = [(f"{prefix}.{dialect.identifier(feature.name)}", feature) for feature in features]
    inputs = {CALIBRATOR_INPUT: columns} if predictor.scorer is None else {each[1].name: [each] for each in columns}
    scalars = Scalars(dialect, inputs)
    results = scalars.outputs(served_expression(predictor))
    steps = _Steps(dialect, prefix, list(scalars.made.values()), results)
    notices = [*_renamed(wanted, outputs), *_differences(predictor)]
    remarks = [f"{model}:{version}, from betahat, for {dialect.name}"]
    remarks += [f"{notice.code}: {notice.message}" for notice in notices]
    query = steps.query(dialect.table(table), list(map(dialect.identifier, outputs)))
    return f"SELECT\n{''.join(map(_comment, remarks))}{query}\n".encode(), notices


def _comment(remark: str) -> str:
    """Nothing in a name may end the comment, or be expanded in it."""
    printable = "".join(letter if letter.isprintable() else " " for letter in remark)
    return f"  -- {printable.replace('${', '$ {')}\n"


def _check_distinct(dialect: Dialect, names: Sequence[str]) -> None:
    counts = Counter(map(dialect.name_key, names))
    if alike := [name for name in names if counts[dialect.name_key(name)] > 1]:
        raise OptionError("not_exportable", f"{dialect.name} cannot tell the columns {listed(alike)} apart")


def _output_names(dialect: Dialect, wanted: Sequence[str], features: Sequence[str]) -> list[str]:
    """Name each output as wanted, unless the database would take that for another column, or cannot have it."""
    taken = set(map(dialect.name_key, features))
    names = []
    for name in wanted:
        allowed = re.sub(dialect.not_in_names, "_", name)
        suffixes = itertools.chain([""], (f"_{count}" for count in itertools.count(2)))
        tries = (dialect.cut(allowed, len(suffix)) + suffix for suffix in suffixes)
        names.append(next(each for each in tries if dialect.name_key(each) not in taken))
        taken.add(dialect.name_key(names[-1]))
    return names


def _renamed(wanted: Sequence[str], outputs: Sequence[str]) -> Iterator[Notice]:
    for name, output in zip(wanted, outputs, strict=True):
        if output != name:
            yield Notice("output_renamed", f"this query cannot add a column {quote(name)}, so that is {quote(output)}")


def _differences(predictor: Predictor) -> Iterator[Notice]:
    if texts := [feature.name for feature in predictor.inputs if feature.type == "text"]:
        message = (
            f"in {listed(texts)}, levels match in any case and with spaces around them, but SQL does not normalise "
            "Unicode: a cell that only this could turn into a level is a new level"
        )
        yield Notice("export_differs", message)
    yield from differences(predictor, "SQL gives NULL")


class _Steps:
    """Names the scalars that need it, and puts each in the first step that has all that it uses."""

    def __init__(self, dialect: Dialect, prefix: str, scalars: Sequence[Scalar], results: Sequence[Scalar]) -> None:
        self._dialect = dialect
        self._prefix = prefix
        self._definitions: dict[str, str] = {}
        self._step: dict[str, int] = {}
        """The step that works out each name."""
        self._last_use: dict[str, int] = {}
        uses = Counter(results)
        for scalar in reversed(scalars):
            if uses[scalar]:
                uses.update(scalar.arguments)
        # Of each scalar: how it is written where it is used, how deep that nests, and the names in it.
        written: dict[Scalar, tuple[str, int, set[str]]] = {}
        for scalar in filter(uses.__contains__, scalars):
            arguments = [written[argument] for argument in scalar.arguments]
            text = "".join(piece if isinstance(piece, str) else written[piece][0] for piece in scalar.pieces)
            depth = max((each[1] for each in arguments), default=0) + (3 if text[0] == "(" else 5)
            needs = set[str]().union(*(each[2] for each in arguments))
            is_shared = uses[scalar] > 1 and uses[scalar] * len(text) > _MOST_REPEATED
            reads_table = f"{prefix}." in text
            if is_shared or reads_table or depth > _DEEPEST or scalar in results:
                name = self._define(text, needs)
                written[scalar] = (name, 0, {name})
            else:
                written[scalar] = (text, depth, needs)
        self._results = [written[result][0] for result in results]
        self._count = max(self._step.values())
        self._last_use |= dict.fromkeys(self._results, self._count + 1)

    def _define(self, text: str, needs: Iterable[str]) -> str:
        name = f"{self._prefix}_{len(self._definitions) + 1}"
        step = 1 + max(map(self._step.__getitem__, needs), default=0)
        self._definitions[name] = text
        self._step[name] = step
        for need in needs:
            self._last_use[need] = max(step, self._last_use.get(need, 0))
        return name

    def query(self, table: str, outputs: Sequence[str]) -> str:
        """Write all that follows SELECT."""
        rows = self._prefix
        scores = f"{rows}_scores"
        source = f"{table} AS {rows}"
        selected = "*"
        values = self._results
        match self._dialect.shape:
            case "carried":
                kept = self._dialect.all_but(list(self._definitions))
                origin = f"({self._chain(selected, source)})"
            case "exploded":
                kept = self._dialect.all_but([*self._definitions, scores])
                generator = f"EXPLODE(ARRAY(ARRAY({', '.join(self._results)})))"
                origin = f"({self._chain(selected, source)}) AS {rows} LATERAL VIEW {generator} {rows}_view"
                values = [f"{scores}[{index}]" for index in range(len(outputs))]
            case "lateral":
                kept = f"{rows}.*"
                origin = f"{source} CROSS JOIN LATERAL ({self._chain(selected)})"
            case "joined":
                kept = f"{rows}.*"
                origin = source + self._joins()
            case "json":
                # SQLite's only lateral join is to a function. QUOTE keeps every digit, and writes NULL in upper case.
                kept = f"{rows}.*"
                listing = " || ".join(f"(QUOTE({result}) || ',')" for result in self._results)
                selected = f"'[[' || LOWER({listing}) || '0]]'"
                origin = f"{source} CROSS JOIN JSON_EACH(({self._chain(selected)}))"
                values = [f"JSON_EXTRACT({scores}.value, '$[{index}]')" for index in range(len(outputs))]
        added = [f"{value} AS {output}" for value, output in zip(values, outputs, strict=True)]
        return f"{_lines([kept, *added])}\nFROM {origin} AS {scores}"

    def _new(self, step: int) -> list[str]:
        return [f"{text} AS {name}" for name, text in self._definitions.items() if self._step[name] == step]

    def _joins(self) -> str:
        """Write each step as a lateral join, which sees all those before it. The last lacks its name."""
        if self._count > _MOST_JOINS:
            raise too_large(f"it needs more than the {_MOST_JOINS} joins that {self._dialect.name} allows")
        joins = ""
        for step in range(1, self._count + 1):
            joins += f" AS {self._prefix}_step{step - 1}" * (step > 1)
            joins += f"\nCROSS JOIN LATERAL (SELECT\n{_lines(self._new(step))}\n{self._dialect.fence})"
        return joins

    def _chain(self, selected: str, source: str | None = None) -> str:
        """Write the steps. From a `source`, they carry all columns along, and otherwise only those still needed."""
        steps = []
        origin = f"FROM {source}" if source else ""
        for step in range(1, self._count + 1):
            carried = [name for name, made in self._step.items() if made < step < self._last_use[name]]
            new = self._new(step)
            if len(carried) + len(new) > _WIDEST_STEP:
                raise too_large(f"it needs more than {_WIDEST_STEP:,} values at once")
            columns = ["*", *new] if source else [*filter(None, [", ".join(carried)]), *new]
            name = f"{self._prefix}_step{step}"
            ending = f"{origin} {self._dialect.fence}".strip()
            steps.append(f"{name} AS (SELECT\n{_lines(columns)}\n{ending})")
            origin = f"FROM {name}"
        return "\nWITH " + ",\n".join(steps) + f"\nSELECT {selected} {origin}\n"


def _lines(columns: Sequence[str]) -> str:
    return ",\n".join(f"  {column}" for column in columns)
