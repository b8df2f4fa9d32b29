import pytest

from betahat.formats import ReadLimits, ReadOptions, delimited, read


def _typed(column):
    """A column's cells in the first type that fits them all, with None for a gap."""
    for reader in (column.numbers, column.truths, column.dates):
        reading = reader()
        if not len(reading.unread) and not column.looks_like_codes():
            return [None if value != value else value for value in reading.values.tolist()]
    return [column.cell(row) for row in range(len(column.distinct.codes))]


@pytest.fixture(scope="session")
def load():
    """Reads text or bytes, with read options as keywords."""

    def load(data, limits=None, **options):
        return read(data.encode() if isinstance(data, str) else data, ReadOptions(**options), limits or ReadLimits())

    return load


@pytest.fixture(scope="session")
def contents():
    """Turns a table into a dict of typed columns."""
    return lambda table: {name: _typed(table.column(index)) for index, name in enumerate(table.names)}


@pytest.fixture(params=["small", "large"])
def _either_parser(request, monkeypatch):
    """Large CSV files go to another parser, which must agree with the first."""
    if request.param == "large":
        monkeypatch.setattr(delimited, "LARGE", 0)
