"""The API's messages in the console's words."""

import pytest

from betahat.console.wording import said


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            "there are no standard errors; penalty=0 gives them",
            "There are no standard errors; “Penalty: 0” gives them.",
        ),
        ("use covariance=hc0", "Use “Other options: covariance=hc0”."),
        ('column "age", row 0: "4O" is no number', 'Column "age", row 1 below the header: "4O" is no number.'),
        ("send more to POST /outcomes.", "Send more on the Monitor tab."),
        ("those before 2026-03-01T09:30:00.120Z are steady", "Those before 1 Mar 2026, 09:30 UTC are steady."),
        ('set the option decimal to "." or ","', 'Set “Decimal sign” to "." or ",".'),
        ('threshold must be a number, not "x"', '“Threshold” must be a number, not "x".'),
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
