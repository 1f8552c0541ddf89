"""The connection to SQLite or PostgreSQL, SQLite's volume, and the cursors of notifications."""

import logging
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, TypeVarTuple, cast

from sqlalchemy import (
    Column,
    Connection,
    Delete,
    Engine,
    Insert,
    MetaData,
    Row,
    Select,
    String,
    Table,
    Update,
    create_engine,
    delete,
    event,
    func,
    insert,
    inspect,
    make_url,
    select,
    text,
    update,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError

from goldgate.api.reasons import Problem, Reason
from goldgate.store.schema import REVISION, audit, cursors, metadata, texts
from goldgate_scorers.errors import InputError

log = logging.getLogger(__name__)
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

RESERVE_BYTES = 32 * 2**20
_FOR_ROLLBACKS = RESERVE_BYTES // 2
_DISK_FULL = ("SQLITE_FULL", "53100")
# They keep a frozen operator from holding locks that its successor needs. They are set for each
# transaction, as PgBouncer refuses them as options, and only where the user has set none.
_TIMEOUTS = """
SELECT set_config(name, value, true)
FROM (VALUES ('idle_in_transaction_session_timeout', '10s'), ('lock_timeout', '30s')) v(name, value)
WHERE current_setting(name) = '0'
"""
_versions = Table(
    "alembic_version", MetaData(), Column("version_num", String(32), primary_key=True)
)


class Volume:
    """SQLite's disk, with a reserve to give up when full, as even a deletion needs room."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._reserve = file.with_name(f"{file.name}-reserve")

    @property
    def size(self) -> int:
        return shutil.disk_usage(self.file.parent).total

    @property
    def free(self) -> int:
        return shutil.disk_usage(self.file.parent).free

    @property
    def has_reserve(self) -> bool:
        return self._reserve.exists()

    def keep_reserve(self) -> None:
        if self.has_reserve or self.free < 2 * RESERVE_BYTES:
            return
        with self._reserve.open("wb") as file:
            # Zeros would take no room on a file system that compresses.
            block = os.urandom(2**20)
            file.writelines(block for _ in range(RESERVE_BYTES // len(block)))

    def release_reserve(self) -> None:
        with suppress(OSError):
            self._reserve.unlink()


class Sizes(NamedTuple):
    """The database's size in bytes. PostgreSQL does not tell what its disk has."""

    used: int
    available: int | None = None
    """Free on the volume, or for reuse within the file."""
    volume: int | None = None


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while some := list(islice(rest, size)):
        yield some


def full_problem() -> Problem:
    return Problem(
        Reason.DATABASE_FULL,
        "the database's volume is full. The operator deletes the oldest trajectories to make room;"
        " if this lasts, enlarge the volume",
    )


class Conflict(Exception):
    """Someone else wrote first. Look again and repeat."""


class Database:
    def __init__(self, url: str, *, create: bool = True, is_cache: bool = False) -> None:
        """A cache does not wait for the disk: a power cut may cost it its last writes."""
        self.engine = _engine(url, create, is_cache)
        self.volume = None if self.is_shared else Volume(Path(str(self.engine.url.database)))
        if self.volume and create and self.volume.free < RESERVE_BYTES // 8:
            self.volume.release_reserve()
        self.is_full = False
        # SQLite has one writer, and waiting here is cheaper than in its busy handler.
        self._writing = threading.Lock()

    @property
    def is_shared(self) -> bool:
        """Whether several operators can use it."""
        return self.engine.dialect.name == "postgresql"

    @property
    def is_empty(self) -> bool:
        return self.revision is None

    @property
    def is_current(self) -> bool:
        return self.revision == REVISION

    def migrate(self, revision: str = REVISION) -> None:
        if self.is_empty and revision == REVISION and not self.is_shared:
            self._create_tables()
        if self.revision == revision:
            return
        # Here, as Alembic is slow to load and seldom needed.
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", "goldgate.store:migrations")
        with self.writing() as connection:
            if self.is_shared:
                connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('goldgate'))"))
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, revision)
            except CommandError as error:
                message = f"a newer goldgate wrote this database ({error}): upgrade goldgate"
                raise Problem(Reason.DATABASE_VERSION, message) from error

    def _create_tables(self) -> None:
        """Create the tables without Alembic, as `check` starts empty on every CI machine."""
        with self.writing() as connection:
            # Another process may have been quicker.
            if not inspect(connection).get_table_names():
                metadata.create_all(connection, checkfirst=False)
                _versions.create(connection)
                connection.execute(insert(_versions).values(version_num=REVISION))

    @property
    def revision(self) -> str | None:
        with self.reading() as connection:
            if not inspect(connection).has_table(_versions.name):
                return None
            return cast(str | None, connection.scalar(_versions.select()))

    @contextmanager
    def reading(self, *, is_snapshot: bool = False) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                if is_snapshot and self.is_shared:
                    connection.execution_options(isolation_level="REPEATABLE READ")
                elif is_snapshot:
                    connection.exec_driver_sql("BEGIN")
                yield connection
        except IntegrityError as error:
            raise Conflict(str(error.orig)) from error
        except DBAPIError as error:
            raise self._explained(error) from error

    @contextmanager
    def writing(self, *, is_bulk: bool = False) -> Iterator[Connection]:
        """What little room a full volume has left is for audit rows, not for bulk."""
        if is_bulk and not self.has_room():
            raise full_problem()
        with self._writing, self.reading() as connection, connection.begin():
            # Python's driver would begin only at the first write, after our reads.
            connection.exec_driver_sql(_TIMEOUTS if self.is_shared else "BEGIN IMMEDIATE")
            yield connection

    def rows(self, query: Select[*Ts]) -> Sequence[Row[*Ts]]:
        with self.reading() as connection:
            return connection.execute(query).all()

    def scalars(self, query: Select[T]) -> list[T]:
        return [value for (value,) in self.rows(query)]

    def scalar(self, query: Select[T]) -> T | None:
        with self.reading() as connection:
            return connection.scalar(query)

    def write(self, statement: Insert | Update | Delete) -> int:
        """Run one statement in its own transaction, and return how many rows it changed."""
        with self.writing() as connection:
            return connection.execute(statement).rowcount

    def has_room(self) -> bool:
        """Whether there is room for more than rollbacks, which still fit in a full volume."""
        if not self.is_full and self._is_short():
            log.error("the database's volume is full, but for the room that rollbacks need")
            self.is_full = True
        return not self.is_full

    def _is_short(self) -> bool:
        if self.volume is None or self.volume.has_reserve or self.volume.free >= _FOR_ROLLBACKS:
            return False
        return (self.sizes().available or 0) < _FOR_ROLLBACKS

    def _explained(self, error: DBAPIError) -> Problem:
        cause = str(error.orig).strip().splitlines()[0]
        code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "sqlite_errorname", "")
        is_out_of_room = self.volume and "IOERR" in str(code) and self.volume.free < 2**20
        if code in _DISK_FULL or is_out_of_room:
            if not self.is_full:
                log.error("the database's volume is full: %s", cause)
            self.is_full = True
            if self.volume:
                self.volume.release_reserve()
            return full_problem()
        message = f"the database failed: {cause}. Nothing is promoted until it answers."
        return Problem(Reason.DATABASE_UNAVAILABLE, message)

    def sizes(self) -> Sizes:
        with self.reading() as connection:
            if self.volume is None:
                size = connection.scalar(text("SELECT pg_database_size(current_database())"))
                return Sizes(size)
            page, pages, unused = (
                connection.scalar(text(f"PRAGMA {name}"))
                for name in ("page_size", "page_count", "freelist_count")
            )
        return Sizes((pages - unused) * page, self.volume.free + unused * page, self.volume.size)

    def try_for_room(self) -> None:
        """Find out whether a full database takes writes again."""
        if self._is_short():
            raise full_problem()
        row = {"digest": "probe", "namespace": "", "permanent": False, "size": 0}
        self.write(self.insert_new(texts).values(**row, data=os.urandom(2**20)))
        self.write(delete(texts).filter_by(digest="probe"))
        self.is_full = False

    def insert_new(self, table: Table) -> Insert:
        """An insert that skips rows which are there already."""
        dialect = import_module(f"sqlalchemy.dialects.{self.engine.dialect.name}")
        return cast(Insert, dialect.insert(table).on_conflict_do_nothing())


def _engine(address: str, create: bool, is_cache: bool) -> Engine:
    remedy = "use sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME"
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise InputError(f"that is not a database URL: {remedy}") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        try:
            return create_engine(
                url.set(drivername="postgresql+psycopg"),
                pool_pre_ping=True,
                # Behind PgBouncer, the next transaction may be on another connection.
                connect_args={"prepare_threshold": None}
                | ({} if "connect_timeout" in url.query else {"connect_timeout": 5}),
            )
        except ImportError:
            raise InputError("PostgreSQL needs its driver: install goldgate[postgres]") from None
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise InputError(f"{url.get_backend_name()} cannot hold the audit table: {remedy}")
    file = Path(str(url.database))
    if create:
        _create_privately(file, is_cache=is_cache)
    elif not file.exists():
        raise InputError(f"there is no database at {file}")
    engine = create_engine(url, connect_args={"timeout": 30})

    @event.listens_for(engine, "connect")
    def _use_write_ahead_log(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute(f"PRAGMA synchronous={'NORMAL' if is_cache else 'FULL'}")
        # Debian's default overwrites what is deleted, which goes through the log in full.
        connection.execute("PRAGMA secure_delete=FAST")
        connection.execute(f"PRAGMA journal_size_limit={RESERVE_BYTES}")

    return engine


def _create_privately(file: Path, *, is_cache: bool) -> None:
    """Create the file for its owner only. SQLite gives its other files the same mode."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        if is_cache or not file.exists():
            file.touch(0o600)
            file.chmod(0o600)
    except OSError as error:
        remedy = "set XDG_CACHE_HOME to a folder that you can write to, or give" * is_cache
        raise InputError(
            f"cannot keep a database at {file} ({error.strerror}): {remedy or 'give'} another"
            " --database-url"
        ) from None


class CursorStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def open(self, receiver: str) -> int:
        """Return the last audit row that a receiver has handled. A new one starts at the end."""
        head = select(func.coalesce(func.max(audit.c.sequence), 0)).scalar_subquery()
        database = self._database
        database.write(database.insert_new(cursors).values(receiver=receiver, sequence=head))
        return database.scalar(select(cursors.c.sequence).filter_by(receiver=receiver)) or 0

    def move(self, receiver: str, sequence: int) -> None:
        behind = (cursors.c.receiver == receiver) & (cursors.c.sequence < sequence)
        self._database.write(update(cursors).where(behind).values(sequence=sequence))

    def keep_only(self, receivers: Iterable[str]) -> None:
        """Forget all other receivers, so that a name which comes back starts afresh."""
        self._database.write(delete(cursors).where(cursors.c.receiver.not_in(list(receivers))))
