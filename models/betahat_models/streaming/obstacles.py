"""The options that need all the rows in memory."""

from typing import Any

from betahat_models.options.base import Options, conflict

_VALUES = {"loss": "absolute", "solver": "dual"}
_OF_EACH_ROW = ("weights", "groups", "time", "by")


def obstacle(options: Options, y: Any = None, **outputs: Any) -> str | None:
    """What stands in the way of streaming, and the way round it. `outputs` are columns' names, or numbers."""
    for name, value in _VALUES.items():
        if getattr(options, name, None) == value:
            return f"{name}={value} needs all the rows in memory, and these stream; leave it out, or use fewer rows"
    lists = [name for name in _OF_EACH_ROW if not isinstance(getattr(options, name, None), str | None)]
    lists += [name for name, own in outputs.items() if not _are_names(own)]
    if y is not None:
        return "y lists a value for each row, and these rows stream; name a column with target"
    return f"{lists[0]} lists a value for each row, and these rows stream; name a column instead" if lists else None


def check_streams(options: Options, y: Any = None, **outputs: Any) -> None:
    if (detail := obstacle(options, y, **outputs)) is not None:
        raise conflict(detail)


def _are_names(given: Any) -> bool:
    return isinstance(given, str | None) or (isinstance(given, list) and all(isinstance(own, str) for own in given))
