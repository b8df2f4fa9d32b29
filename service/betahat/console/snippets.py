"""Short Python programs that load a version's exported files, and score one row with them."""

from typing import Any, NamedTuple

from betahat.console.wording import is_calibrator
from betahat_models.tables import cell_text
from betahat_models.tables.dates import day_text

_MOST_INPUTS = 500
_A_DAY = 19_723
"""2024-01-01, for a date whose range is not known."""


class Database(NamedTuple):
    title: str
    module: str
    arguments: str


DATABASES = {
    "postgres": Database("PostgreSQL", "psycopg", ""),
    "sqlite": Database("SQLite", "sqlite3", '"data.db"'),
    "duckdb": Database("DuckDB", "duckdb", '"data.duckdb"'),
    "mysql": Database("MySQL", "pymysql", 'read_default_file="~/.my.cnf"'),
    "bigquery": Database("BigQuery", "google.cloud.bigquery.dbapi", ""),
    "snowflake": Database("Snowflake", "snowflake.connector", ""),
    "spark": Database("Spark", "", ""),
}
"""For each dialect, the module that connects to it by Python's database interface, if it has one."""


def sql_snippet(file: str, dialect: str) -> str:
    _, module, arguments = DATABASES[dialect]
    query = f'query = Path("{file}").read_text(encoding="utf-8")'
    if not module:
        session = "SparkSession.builder.getOrCreate().sql(query).show(5)"
        return f"from pathlib import Path\nfrom pyspark.sql import SparkSession\n\n{query}\n{session}"
    return (
        f"from pathlib import Path\nimport {module}\n\n{query}\n"
        f"cursor = {module}.connect({arguments}).cursor()\ncursor.execute(query)\nprint(cursor.fetchmany(5))"
    )


def onnx_snippet(file: str, report: dict[str, Any]) -> str:
    start = f'import numpy as np\nimport onnxruntime\n\nsession = onnxruntime.InferenceSession("{file}")\n'
    if is_calibrator(report):
        row = f"inputs = {{'input': np.array([{list(_example(report, as_numbers=True).values())}])}}"
    else:
        row = (
            f"{_assignment(_example(report, as_numbers=True))}\n"
            "inputs = {each.name: np.array([[value]]) for each, value in zip(session.get_inputs(), row.values())}"
        )
    return f"{start}{row}\nprint(session.run(None, inputs)[0].tolist())"


def library_snippet(kind: str, file: str, report: dict[str, Any]) -> str:
    """Load a file as a `FittedModel`, which the joblib file, the equation and the artifact all give."""
    start = {
        "joblib": f'import joblib\n\nmodel = joblib.load("{file}")',
        "json": (
            "import json\nfrom pathlib import Path\nimport betahat_models\n\n"
            f'model = betahat_models.from_equation(json.loads(Path("{file}").read_bytes()))'
        ),
        "artifact": f'import betahat_models\n\nmodel = betahat_models.load("{file}")',
    }[kind]
    method = "predict_proba" if report["classes"] else "predict"
    return f"{start}\n{_assignment(_example(report, as_numbers=False))}\nprint(model.{method}([row]).tolist())"


def _assignment(row: dict[str, Any]) -> str:
    """Write a row as code. `repr` keeps a user's text a literal, and escapes what a terminal would act on."""
    if len(row) > _MOST_INPUTS:
        return f"row = {{...}}  # Fill in all {len(row):,} columns, in the order of the row's schema."
    if len(line := f"row = {row!r}") <= 110:
        return line
    return "row = {\n" + "".join(f"    {name!r}: {value!r},\n" for name, value in row.items()) + "}"


def _example(report: dict[str, Any], as_numbers: bool) -> dict[str, Any]:
    """Make a row that the version accepts. ONNX takes its dates and booleans `as_numbers`."""
    if is_calibrator(report):
        return {f"probability_{cell_text(name)}": 1 / len(report["classes"]) for name in report["classes"]}
    row = {feature["name"]: _value(feature, as_numbers) for feature in report["features"]}
    return row | {report[role]: value for role, value in (("offset", 0.0), ("exposure", 1.0)) if report.get(role)}


def _value(feature: dict[str, Any], as_numbers: bool) -> Any:
    if feature["type"] == "boolean":
        return 1.0 if as_numbers else True
    if feature["type"] in ("text", "free_text"):
        return next(iter(feature.get("levels", ["some words"])), "")
    low, high = feature.get("range") or [_A_DAY if feature["type"] == "date" else 1] * 2
    middle = low / 2 + high / 2
    if feature["type"] == "date":
        return float(round(middle)) if as_numbers else day_text(round(middle))
    return brief if low <= (brief := float(f"{middle:.2g}")) <= high else float(middle)
