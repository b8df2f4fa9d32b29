"""PostgreSQL, through connections that notice when the server has stopped answering."""

import hashlib
import re
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.dialects.postgresql import insert

from betahat.errors import StoreError
from betahat.store.database import LEAST_ROOM, LOCK_SECONDS, Engine, Mode
from betahat.store.tables import metadata

_SILENT_SECONDS = 3
"""After this long with no word from the server, a brief question is given up, and any other is looked into."""
_LONGEST_SILENCE = 600
_DEFAULTS = {
    "application_name": "betahat",
    "connect_timeout": _SILENT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# The second ends the transaction of a replica that froze while it held a lock, before those that wait give up.
_SESSION = f"SET lock_timeout = '{LOCK_SECONDS}s'; SET idle_in_transaction_session_timeout = '{LOCK_SECONDS // 2}s'"

# Even a vacuum needs a few new pages. This table holds 4 MB back, for an urgent transaction on a full disk.
_RESERVE = "betahat_reserve"
_RESERVE_ROWS = 45_000
_HAS_RESERVE = sa.text(f"SELECT EXISTS (SELECT FROM {_RESERVE})")

_brief = ContextVar("brief", default=False)


class _SilenceError(psycopg.OperationalError):
    pass


class _Connection(psycopg.Connection[Any]):
    """A connection that gives up on a frozen server. The driver would wait for ever, since the socket stays alive."""

    server_answers: Callable[[], bool]

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Pass on the driver's waits for its socket. It is sent a false value where one ends with no news."""
        heard = checked = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard = checked = time.monotonic()
                elif time.monotonic() - checked > _SILENT_SECONDS:
                    if _brief.get() or checked - heard > _LONGEST_SILENCE or not self.server_answers():
                        self.pgconn.finish()
                        raise _SilenceError("the server does not answer")
                    checked = time.monotonic()
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


class PostgreSQL(Engine):
    clock: sa.ColumnElement[float] = sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)
    bytewise = "C"
    insert = staticmethod(insert)

    def __init__(self, url: str) -> None:
        # The server converts to the database's own encoding. Without this, one of SQL_ASCII would send bytes.
        self._parameters: dict[str, Any] = _DEFAULTS | _parameters(url) | {"client_encoding": "UTF8"}
        self.name = "PostgreSQL"
        self._is_silent, self._trying = False, threading.Lock()
        self.pool = sa.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            pool_pre_ping=True,
            max_overflow=-1,
            hide_parameters=True,
            use_native_hstore=False,
        )
        sa.event.listen(self.pool, "before_cursor_execute", _fetch_bytes_as_they_are)

    @contextmanager
    def transaction(self, mode: Mode, brief: bool = False) -> Iterator[sa.Connection]:
        if mode == "urgent":
            self._release_reserve()
        with ExitStack() as stack:
            stack.callback(_brief.reset, _brief.set(True))
            try:
                connection = self._begin(stack, "REPEATABLE READ READ ONLY" if mode == "read" else "READ COMMITTED")
                _brief.set(brief)
                yield connection
            except sa.exc.DBAPIError as error:
                self._is_silent = isinstance(error.orig, _SilenceError | psycopg.errors.ConnectionTimeout)
                raise

    def _begin(self, stack: ExitStack, isolation: str) -> sa.Connection:
        """Begin a transaction.

        While the server is silent one thread at a time tries it, and the others are spared the wait.
        """
        if (trying := self._is_silent) and not self._trying.acquire(blocking=False):
            raise StoreError("store_unavailable", "the database failed: the server does not answer")
        try:
            connection = stack.enter_context(self.pool.begin())
            connection.exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
            self._is_silent = False
            return connection
        finally:
            if trying:
                self._trying.release()

    def lock(self, connection: sa.Connection, name: str) -> None:
        number = int.from_bytes(hashlib.sha256(f"betahat {name}".encode()).digest()[:8], signed=True)
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.literal(number, sa.BigInteger))))

    def lock_tables(self, connection: sa.Connection, tables: Iterable[sa.Table]) -> None:
        connection.exec_driver_sql(f"LOCK TABLE {', '.join(table.name for table in tables)} IN EXCLUSIVE MODE")

    def is_disk_full(self, error: BaseException | None) -> bool:
        return isinstance(error, psycopg.errors.DiskFull)

    def check_room(self) -> None:
        """Ask for more rows than fit in the query's memory. They spill to a file, and no table changes."""
        with self.transaction("read", brief=True) as connection:
            connection.exec_driver_sql("SET LOCAL work_mem = '64kB'")
            rows = f"unnest(array_fill(repeat('x', 1024), ARRAY[{LEAST_ROOM // 1024}]))"
            connection.exec_driver_sql(f"SELECT count(*) FROM {rows}")

    def prepare(self) -> None:
        """Make the reserve, if there is room and no other process is making it."""
        with suppress(sa.exc.DBAPIError), self.transaction("write") as connection:
            connection.exec_driver_sql(f"CREATE UNLOGGED TABLE IF NOT EXISTS {_RESERVE} (filler name)")
            if not connection.scalar(_HAS_RESERVE):
                connection.exec_driver_sql(f"INSERT INTO {_RESERVE} SELECT '' FROM generate_series(1, {_RESERVE_ROWS})")

    def give_room_back(self) -> None:
        """Vacuum at once if the disk was full, and fill the reserve again. Otherwise autovacuum is soon enough."""
        with self.pool.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            if connection.scalar(_HAS_RESERVE):
                return
            for table in (_RESERVE, *metadata.tables):
                with suppress(sa.exc.DBAPIError):
                    connection.exec_driver_sql(f"VACUUM (SKIP_LOCKED) {table}")
        self.prepare()

    def _release_reserve(self) -> None:
        try:
            self.check_room()
        except sa.exc.DBAPIError as error:
            if not self.is_disk_full(error.orig):
                raise
            with suppress(sa.exc.DBAPIError), self.transaction("write") as connection:
                connection.exec_driver_sql(f"TRUNCATE {_RESERVE}")

    def _connect(self) -> _Connection:
        connection = _Connection.connect(autocommit=True, prepare_threshold=None, **self._parameters)
        connection.server_answers = self._server_answers
        self.name = f"PostgreSQL at {connection.info.host}:{connection.info.port}/{connection.info.dbname}"
        connection.execute(_SESSION)
        connection.autocommit = False
        return connection

    def _server_answers(self) -> bool:
        """Try a new connection, to tell a slow query from a frozen server. A refusal is an answer too."""
        try:
            psycopg.connect(**self._parameters).close()
        except psycopg.OperationalError as error:
            return not isinstance(error, psycopg.errors.ConnectionTimeout)
        return True


def _parameters(url: str) -> dict[str, Any]:
    """Parse the URL into libpq's parameters.

    No error repeats any of the URL. With a stray @ or /, part of a password would pass for a host's name.
    """
    match = re.fullmatch(r"postgres(?:ql)?(?:\+psycopg2?)?://((?:[^@/]*@)?[^@]*)", url.strip())
    try:
        parameters = None if match is None else conninfo_to_dict(f"postgresql://{match[1]}")
    except (psycopg.Error, UnicodeError):
        parameters = None
    if parameters is None or not re.fullmatch(r"[0-9,]*", str(parameters.get("port", ""))):
        detail = "BETAHAT_DATABASE_URL must be like postgresql://user:password@host:5432/database"
        escapes = "with any @, / or % in the password written as %40, %2F or %25"
        raise StoreError("store_unavailable", f"{detail}, {escapes}")
    return parameters


def _fetch_bytes_as_they_are(
    _connection: object, cursor: Any, _statement: str, _parameters: object, context: Any, _many: bool
) -> None:
    """Fetch binary columns in binary.

    As text they would take twice the room, and a large artifact would pass the limit on a value's size.
    """
    columns = getattr(getattr(context.compiled, "statement", None), "selected_columns", ())
    if any(isinstance(column.type, sa.LargeBinary) for column in columns):
        cursor.format = psycopg.pq.Format.BINARY
