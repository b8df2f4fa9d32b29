"""The ways in which bytes can fail to be a table at all."""

from collections.abc import Iterator
from contextlib import contextmanager

from betahat_models.core.errors import BetahatError, Fault, LimitError


class UnreadableError(BetahatError):
    """The format is known, but the content is damaged or breaks its rules."""


class UnknownFormatError(BetahatError):
    """The content is of no format that holds a table."""


class TooLargeError(LimitError):
    """The content would unpack to more than this reader may take on."""


def unreadable(detail: str, line: int | None = None) -> UnreadableError:
    if line is None:
        return UnreadableError("unreadable", detail)
    return UnreadableError("unreadable", f"line {line}: {detail}", [Fault(None, None, detail, line)])


def unknown_format(what: str, advice: str = "") -> UnknownFormatError:
    advice = advice or "send CSV, JSON, JSON Lines, Parquet, Arrow, .npy, .npz or a workbook"
    return UnknownFormatError("unknown_format", f"the data is {what}; {advice}")


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Turn whatever another library's decoder raises on bad bytes into our own error."""
    try:
        yield
    except BetahatError:
        raise
    except MemoryError as error:
        raise LimitError("limit_exceeded", f"the {what} needs more memory than there is") from error
    except Exception as error:
        reason = str(error).partition("\n")[0][:200].encode(errors="replace").decode()
        raise unreadable(f"the {what} is damaged or cut short: {reason or type(error).__name__}") from error
