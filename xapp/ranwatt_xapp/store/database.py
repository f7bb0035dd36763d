"""Opens the SQLite or PostgreSQL database, and holds the queries on it."""

import contextlib
import re
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, Final, Self

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.store import migration, schema
from ranwatt_xapp.store.records import SITE_PREFIX
from ranwatt_xapp.store.schema import cells, periods, sites
from ranwatt_xapp.store.sqlite_file import SQLITE_FILE, WrittenFile, reading_engine

_PAGE_ROWS: Final = 2000
_STALL_S: Final = 10.0
_SCHEMA_LOCK: Final = 0x72616E77  # "ranw"

# Both ends give up on a silent peer within about five seconds, which frees a dead host's cells.
_POSTGRES_OPTIONS: Final = {
    "application_name": "ranwatt",
    "connect_timeout": "3",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    "tcp_user_timeout": "5000",
    "client_encoding": "utf8",
}
_POSTGRES_SESSION: Final = (
    "SET tcp_keepalives_idle = 2; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3;"
    " SET tcp_user_timeout = 5000"
)


class Unstorable(RanwattError):
    """The database works, but rejects these particular values, so a retry cannot help."""


class _Prepared:
    """An INSERT of whole rows that is compiled once, because SQLAlchemy's own binding of values is slow."""

    def __init__(self, insert: sa.Insert, dialect: sa.Dialect) -> None:
        columns = [column for column in insert.table.columns if not column.primary_key]
        compiled = insert.inline().compile(dialect=dialect, column_keys=[column.name for column in columns])
        self.sql = str(compiled)
        self._in_order = itemgetter(*compiled.positiontup) if compiled.positiontup else dict
        converters = (
            (each.name, each.type.dialect_impl(dialect).bind_processor(dialect)) for each in columns
        )
        self._converters = [(name, convert) for name, convert in converters if convert]

    def bind(self, row: Mapping[str, Any]) -> Any:
        """Return a row's values in the order and the types that the database driver takes."""
        return self._in_order({**row, **{name: convert(row[name]) for name, convert in self._converters}})


class Database:
    """The queries on ranwatt's tables. Every method raises Unavailable if the database cannot be used."""

    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine
        self.file: WrittenFile | None = None
        """The SQLite file, if this process writes to it."""
        self.shared = engine.dialect.name == "postgresql"
        """Whether the database is PostgreSQL, which other xApp replicas may use too."""
        url = engine.url
        self.name = str(url.set(drivername="postgresql", query={}) if self.shared else url.database)
        self._insert = postgresql.insert if self.shared else sqlite.insert
        self._insert_period = _Prepared(self._insert(periods).on_conflict_do_nothing(), engine.dialect)
        self._pending_since_s: dict[object, float] = {}
        self._absent: Collection[str] = ()

    @classmethod
    def open(cls, state: Path, url: str | None = None, *, create: bool = False) -> Self:
        """Open the PostgreSQL database at ``url`` or, without one, the SQLite file under ``state``.

        :param create: create or upgrade the tables. Otherwise an older format is read as it is.
        """
        file = WrittenFile(state / SQLITE_FILE) if create and not url else None
        if url:
            database = cls(_postgres_engine(url, create))
        else:
            database = cls(file.engine if file else reading_engine(state / SQLITE_FILE))
        try:
            database._check_version(create)
            if file:
                with database.failures():
                    file.hold()
                database.file = file
        except BaseException:
            database.close()
            raise
        return database

    def close(self) -> None:
        self.engine.dispose()
        if self.file:
            self.file.close()

    @property
    def stall(self) -> str | None:
        """An error message while some query has hung for over ten seconds, and otherwise ``None``."""
        now_s = time.monotonic()
        waited_s = now_s - min(self._pending_since_s.copy().values(), default=now_s)
        return f"the store {self.name} has not answered for {waited_s:.0f} s" if waited_s > _STALL_S else None

    @contextlib.contextmanager
    def failures(self) -> Iterator[None]:
        """Turn database errors into Unavailable or Unstorable. Fail at once while another query hangs."""
        if stall := self.stall:
            raise Unavailable(stall)
        self._pending_since_s[call := object()] = time.monotonic()
        try:
            yield
        except (sa.exc.DataError, sa.exc.IntegrityError, OverflowError) as error:
            raise Unstorable(_cause(error)) from None
        except (sa.exc.SQLAlchemyError, sqlite3.Error, OSError) as error:
            raise Unavailable(f"cannot use the store {self.name}: {_cause(error)}") from None
        finally:
            del self._pending_since_s[call]

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self.failures(), self.engine.begin() as connection:
            yield connection

    def _rows(self, query: sa.Select[Any]) -> Sequence[sa.RowMapping]:
        with self._transaction() as connection:
            return connection.execute(query).mappings().all()

    def _check_version(self, create: bool) -> None:
        with self._transaction() as connection:
            if self.shared:  # Replicas may start at the same moment, and only one must create the tables.
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK, 0)))
            elif create:  # Python's SQLite driver would otherwise commit each ALTER TABLE on its own.
                connection.exec_driver_sql("BEGIN")
            exists = sa.inspect(connection).has_table(schema.version.name)
            found = connection.scalar(sa.select(sa.func.max(schema.version.c.version))) if exists else None
            if found is None and not create:
                raise InputError(f"{self.name} holds no ranwatt store")
            if found is None:
                schema.metadata.create_all(connection)
                connection.execute(schema.version.insert().values(version=schema.VERSION))
            elif found > schema.VERSION:
                raise InputError(
                    f"{self.name} has format {found}, and this release reads up to {schema.VERSION}:"
                    " upgrade ranwatt"
                )
            elif not create:
                self._absent = [
                    *schema.added_since(found),
                    *(schema.CELL_COLUMNS_SINCE_5 if found < 5 else ()),
                ]
            elif found < schema.VERSION:
                migration.upgrade(connection, found)

    def _select(self, table: sa.Table, columns: Iterable[str]) -> sa.Select[Any]:
        """Select columns of a table, with NULL for those that a store of an older format lacks."""
        chosen = (sa.null().label(name) if name in self._absent else table.c[name] for name in columns)
        return sa.select(*chosen).select_from(table)

    def insert_periods(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Insert rows into the periods' table, skipping any that are already stored."""
        with self._transaction() as connection:
            connection.exec_driver_sql(self._insert_period.sql, list(map(self._insert_period.bind, rows)))

    def update_cells(self, changes: Mapping[str, Mapping[str, Any]]) -> None:
        """Set the given columns in the row of each cell or site, by its key, creating the row if needed."""
        with self._transaction() as connection:
            for key, values in sorted(changes.items()):  # Sorted, so that replicas cannot deadlock.
                column, name = _id_column(key), key.removeprefix(SITE_PREFIX)
                insert = self._insert(column.table).values({column.name: name, **values})
                connection.execute(insert.on_conflict_do_update(index_elements=[column], set_=values))

    def row(self, key: str) -> Mapping[Any, Any]:
        """Return the row of the cell or the site with this key, or an empty one."""
        column = _id_column(key)
        return next(
            iter(self._rows(sa.select(column.table).where(column == key.removeprefix(SITE_PREFIX)))), {}
        )

    def cells(self, cell_ids: Collection[str] | None = None) -> dict[str, sa.RowMapping]:
        """Return the rows of the cells' table for these cells, or for all, sorted by cell id."""
        query = self._select(cells, cells.c.keys())
        query = query if cell_ids is None else query.where(cells.c.cell_id.in_(cell_ids))
        return dict(sorted((row["cell_id"], row) for row in self._rows(query)))

    def site_cells(self, site_id: str) -> dict[str, sa.RowMapping]:
        """Return the rows of the cells whose latest Setup names this site, sorted by cell id."""
        if "site_id" in self._absent:
            return {}
        rows = self._rows(sa.select(cells).where(cells.c.site_id == site_id))
        return dict(sorted((row["cell_id"], row) for row in rows))

    def memberships(self) -> list[tuple[str, str | None]]:
        """Return each cell's id with each site that it has stored periods in. ``None`` stands for no site."""
        rows = self._rows(self._select(periods, ["cell_id", "site_id"]).distinct())
        return [(row["cell_id"], row["site_id"]) for row in rows]

    def overrides(self, keys: Collection[str]) -> dict[str, sa.RowMapping]:
        """Return, by key, the rows of those of these cells and sites that an operator has changed."""
        changed = sa.or_(cells.c.goal.is_not(None), cells.c.paused, cells.c.sleep_order.is_not(None))
        query = sa.select(cells).where(cells.c.cell_id.in_(keys), changed)
        rows = {row["cell_id"]: row for row in self._rows(query)}
        if site_ids := [key.removeprefix(SITE_PREFIX) for key in keys if key.startswith(SITE_PREFIX)]:
            query = sa.select(sites).where(sites.c.site_id.in_(site_ids))
            rows |= {SITE_PREFIX + row["site_id"]: row for row in self._rows(query)}
        return rows

    def latest_periods(self, cell_id: str, count: int, columns: Sequence[str] = ()) -> list[dict[str, Any]]:
        """Return a cell's latest ``count`` periods, oldest first, with ``columns`` or else all columns."""
        columns = columns or periods.c.keys()
        query = self._select(periods, columns).where(periods.c.cell_id == cell_id)
        with self._transaction() as connection:
            rows = connection.execute(query.order_by(periods.c.id.desc()).limit(count)).all()
        return [dict(zip(columns, row, strict=True)) for row in reversed(rows)]

    def scan(
        self,
        columns: Sequence[str],
        cell_id: str | None = None,
        since_unix_ms: int | None = None,
        from_id: int | None = None,
        before_id: int | None = None,
    ) -> Iterator[Sequence[Sequence[Any]]]:
        """Yield stored periods in pages, in the order stored. Each row has its id and then ``columns``.

        Each page is a separate transaction, so that a slow reader does not block the writer.
        """
        query = self._select(periods, ["id", *columns])
        if cell_id is not None:
            query = query.where(periods.c.cell_id == cell_id)
        if since_unix_ms is not None:
            query = query.where(periods.c.received_unix_ms >= since_unix_ms)
        if before_id is not None:
            query = query.where(periods.c.id < before_id)
        after, query = (from_id or 1) - 1, query.order_by(periods.c.id).limit(_PAGE_ROWS)
        while True:
            with self._transaction() as connection:
                page = connection.execute(query.where(periods.c.id > after)).all()
            if page:
                yield page
            if len(page) < _PAGE_ROWS:
                return
            after = page[-1][0]

    def delete_periods(self, ids: Collection[int]) -> None:
        with self._transaction() as connection:
            connection.execute(periods.delete().where(periods.c.id.in_(ids)))

    def nth_latest_id(self, cell_id: str, count: int) -> int | None:
        """Return the row id of the cell's ``count``-th latest period, or ``None`` if it has fewer."""
        query = sa.select(periods.c.id).where(periods.c.cell_id == cell_id).order_by(periods.c.id.desc())
        return next((row["id"] for row in self._rows(query.offset(count - 1).limit(1))), None)


def _id_column(key: str) -> sa.Column[str]:
    return sites.c.site_id if key.startswith(SITE_PREFIX) else cells.c.cell_id


def _cause(error: Exception) -> str:
    """Return the database driver's error message, without the SQL statement and its values."""
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0]


def _parse_url(text: str) -> sa.URL:
    """Parse a database URL, which may list several hosts as libpq allows: ``//a:5432,b:5432/``."""
    if listed := re.fullmatch(r"(\w+://(?:[^/]*@)?)([^/?@]*,[^/?@]*)([/?][^@]*)?", text):
        start, hosts, rest = listed.groups("")
        return sa.make_url(start + rest).update_query_pairs([("host", hosts.split(","))])
    return sa.make_url(text)


def _postgres_engine(text: str, writing: bool) -> sa.Engine:
    try:
        url = _parse_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise InputError("--database must be a URL such as postgresql://USER@HOST:5432/NAME")
    # A serving xApp skips a standby server, because the other replicas would not see locks taken there.
    primary = {"target_session_attrs": "read-write"} if writing else {}
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_OPTIONS, **url.query, **primary})
    try:
        engine = sa.create_engine(
            url,
            pool_size=4,
            max_overflow=0,
            pool_timeout=10,
            pool_pre_ping=True,
            connect_args={"prepare_threshold": None},  # A pooler may run each transaction in another session.
        )
    except ImportError:
        raise RanwattError("PostgreSQL needs its driver: install ranwatt with the [postgres] extra") from None

    @sa.event.listens_for(engine, "connect")
    def _prepare(connection: Any, _record: object) -> None:
        connection.execute(_POSTGRES_SESSION)
        connection.commit()

    return engine
