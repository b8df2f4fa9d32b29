"""The API's messages in the console's words."""

import ast
import html
import re
from pathlib import Path

import pytest

import betahat
import betahat_models
from betahat.console import controls
from betahat.console.fit_form.options import CONTROLS
from betahat.console.wording import said
from betahat.settings import Settings
from tests.integration.checks import answer

SERVICE, MODELS = Path(betahat.__file__).parent, Path(betahat_models.__file__).parent
SOURCES = [
    *(path for path in MODELS.rglob("*.py") if path != MODELS / "__init__.py"),
    *(path for folder in ("operations", "formats", "datasets") for path in (SERVICE / folder).rglob("*.py")),
    *(SERVICE / "store" / f"{name}.py" for name in ("versions", "datasets", "jobs", "shadows")),
    *(SERVICE / "plots" / f"{name}.py" for name in ("catalogue", "reliability")),
]
OF_FILES = ("equation", "artifact", "json_rows", "summary")
"""These speak of the fields of a file that the user wrote, or write the summary for a terminal."""
UNREACHABLE = (
    "source=outcomes|feature_names|kind=positive_class|/calibrators|brier_decomposition|models=risk|format=sql"
    "|probabilities=score|(race|age)=|write them as|^Columns|^One record of|^does not fit \\(|input_classes"
)
"""Refusals of what no form sends, examples of what to type, and strings that are no messages."""
API_SPEAK = re.compile(
    r"[a-z]=|\b[a-z]+[_.][a-z_]{2,}\b|\b(GET|POST|PUT|DELETE)\b|(^| )/[a-z]|`|\bthe option\b|\dT\d|\brow 0"
    r"|\b(before until|theta|cutpoints|multipart)\b"
)
TERMS = b"term,estimate\nx,1\n"


def sentences(path):
    """Yield the strings of a module that have several words, with a word for each blank. Help is not among them."""
    passed = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            passed.add(node.value)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("option", "role"):
            passed.update(ast.walk(node))
        elif isinstance(node, ast.JoinedStr | ast.Constant) and node not in passed:
            pieces = getattr(node, "values", [node])
            passed.update(pieces)
            text = "".join(str(piece.value) if isinstance(piece, ast.Constant) else "X" for piece in pieces)
            if len(re.findall(r"[a-z]{2} [a-z]", text)) > 1:
                yield text


def test_no_message_that_a_visitor_can_meet_speaks_api():
    """A limit keeps the name of its setting, by which whoever runs the service knows it.

    An option whose name is a blank is passed here, and met in the next test.
    """
    messages = [text for path in SOURCES if path.stem not in OF_FILES for text in sentences(path)]
    assert len(messages) > 500 and any("penalty=0" in text for text in messages)
    passed = "|".join(["“.*?”", r"shift_jis|coordinate_descent|the option \w*X", *Settings.model_fields])
    shown = [said(text) for text in messages if not re.search(UNREACHABLE, text)]
    faulty = [text for text in shown if API_SPEAK.search(re.sub(passed, "", text, flags=re.I))]
    assert not faulty, "\n".join(faulty)


@pytest.fixture(scope="module")
def models(client):
    equation = {"family": "logistic", "coefficients": {"x": 1}, "fills": {"x": 0}}
    answer(client.post("/models/worded/equation", json=equation), 201)
    answer(
        client.post("/calibrators?model=worded-repair", json={"probabilities": [0.2, 0.7] * 30, "y": [0, 1, 1] * 20}),
        201,
    )


@pytest.mark.parametrize(
    ("page", "file", "fields", "words"),
    [
        ("equation?name=unmade", TERMS, {"family": "survival"}, "needs “Horizon”"),
        ("equation?name=unmade", TERMS, {"family": "ordinal"}, "needs “Cut points, of grades”"),
        ("equation?name=unmade", TERMS, {"family": "linear", "theta": "2"}, "no use for “θ"),
        ("equation?name=unmade", TERMS, {"family": "logistic", "classes": "yes,no"}, "“Give the probability of” set"),
        ("equation?name=unmade", TERMS, {"family": "linear", "levels": "a"}, "“Levels” starts with"),
        ("equation?name=unmade", TERMS + b"z=a,1", {"family": "linear"}, 'those of "z" in “Levels”'),
        ("models/worded/score", b"", {}, "The file is empty"),
        ("models/worded/score", b"z\n1\n", {}, "its column is needed"),
        ("models/worded/score", b"x\n1\n", {"time_column": "x"}, "add “Record the scores: yes”"),
        ("models/worded-repair/score", b"x\n1\n", {}, "name yours in “Columns of probabilities”"),
        ("models/worded/monitor", b"a,b,y\n1,2,1\n", {}, "Fill in “Column of ids”"),
        ("models/worded/monitor?since=2026-03-01&until=2025-01-01", None, {}, "earlier than “Predictions before”"),
    ],
)
def test_a_refusal_names_only_controls_that_its_page_has(client, models, page, file, fields, words):
    sent = {} if file is None else {"data": fields, "files": {"file": ("rows.csv", file)}}
    own = {"sec-fetch-site": "same-origin"}
    shown = client.request("POST" if sent else "GET", f"/console/{page}", **sent, headers=own, follow_redirects=True)
    text = html.unescape(shown.text)
    refusal = re.search(r'role="alert".*?<p>(.*?)</p>', text, re.S)[1]
    assert words in refusal and not API_SPEAK.search(re.sub('".*?"', "", refusal))
    assert [label for label in re.findall("“(.*?)[:”]", refusal) if f"<span>{label}</span>" not in text] == []


def test_each_label_that_a_message_may_name_is_on_a_page():
    pages = "".join(path.read_text() for path in (SERVICE / "console" / "templates").iterdir())
    pages += " ".join(f"{control.label} {control.choices}" for control in CONTROLS.values())
    named = [*controls.LABELS.values(), *controls.CHOICES.values(), *controls.BESIDE_A_COLUMN.values()]
    assert [words for label in named for words in label.split(": ") if words not in pages] == []


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            "there are no standard errors; penalty=0 gives them",
            "There are no standard errors; “Penalty: 0” gives them.",
        ),
        ("use covariance=hc0", "Use “Standard errors: hc0”."),
        ('column "age", row 0: "4O" is no number', 'Column "age", row 1 below the header: "4O" is no number.'),
        ("send more to POST /outcomes.", "Send more on the Monitor tab."),
        ("those before 2026-03-01T09:30:00.120Z are steady", "Those before 1 Mar 2026, 09:30 UTC are steady."),
        ('set the option decimal to "." or ","', 'Set “Decimal sign” to "." or ",".'),
        ('threshold must be a number, not "x"', '“Threshold” must be a number, not "x".'),
        (
            'by names the column "x"; leave out time',
            '“Column of segments” names the column "x"; leave out “Column of time”.',
        ),
        (
            "give until=2026-03-01T09:30:00Z to leave them out",
            "Give “Predictions before: 2026-03-01 09:30” to leave them out.",
        ),
        ("it has no event by the horizon", "It has no event by the horizon."),
    ],
)
def test_a_message_names_controls_tabs_rows_and_times_as_the_pages_do(message, shown):
    assert said(message) == shown


@pytest.mark.parametrize(
    "text",
    [
        "penalty=0",
        "id_column",
        "row 0: POST /outcomes",
        "2026-03-01T09:30:00Z",
        '5" pipe, folds=5',
        'say "hi" to time_column "now"',
        "\ue0000\ue001 ",
    ],
)
def test_a_users_own_text_is_never_reworded(text):
    level = said(f'the level "{text}" is rare; penalty=0 keeps it')
    assert level == f'The level "{text}" is rare; “Penalty: 0” keeps it.'
    column = said(f'column "{text}" is odd; exclude={text} leaves it out', text)
    assert column == f'Column "{text}" is odd; “Leave out” for {text} leaves it out.'
