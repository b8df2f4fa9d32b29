"""How a command ends, and what it says then."""

import os
import sys
from enum import IntEnum
from typing import NoReturn

import typer


class Exit(IntEnum):
    FAILED_CHECK = 1
    WRONG = 2
    NOT_FOUND = 3
    DENIED = 4
    CONFLICT = 5
    PAST_LIMIT = 6
    UNAVAILABLE = 7
    UNEXPECTED = 8
    INTERRUPTED = 130
    CUT_OFF = 141


_BY_STATUS = {
    **dict.fromkeys((400, 415, 422), Exit.WRONG),
    404: Exit.NOT_FOUND,
    **dict.fromkeys((401, 403), Exit.DENIED),
    409: Exit.CONFLICT,
    413: Exit.PAST_LIMIT,
    **dict.fromkeys((408, 429, 502, 503, 504), Exit.UNAVAILABLE),
}


def exit_for(status: int, code: str) -> Exit:
    """Choose the exit code of a refusal. A 404 from something that is not this service is no absent model."""
    if status == 404 and code in ("unexpected_answer", "route_not_found"):
        return Exit.UNEXPECTED
    return _BY_STATUS.get(status, Exit.UNEXPECTED)


def printable(text: str) -> str:
    """Escape what in a user's text would move a terminal's cursor, start a line or turn the line around."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show(answer: str | bytes) -> None:
    """Print on standard output. A reader that has had enough, as `head` does, must not look like a failed check."""
    try:
        typer.echo(answer, nl=False, color=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more on its way out.
        raise SystemExit(Exit.CUT_OFF) from None


def tell(message: str) -> None:
    """Print on standard error, so that standard output holds only the answer."""
    typer.echo(printable(message), err=True)


def fail(message: str, status: Exit = Exit.WRONG) -> NoReturn:
    tell(f"betahat: {message}")
    raise SystemExit(status)
