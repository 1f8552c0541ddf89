"""How far each receiver of notifications has come in the audit table."""

from collections.abc import Iterable

from sqlalchemy import delete, func, select, update

from goldgate.store.database import Database
from goldgate.store.schema import audit, cursors


class CursorStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def open(self, receiver: str) -> int:
        """The last row that it is done with. A new receiver is done with all there are."""
        head = select(func.coalesce(func.max(audit.c.sequence), 0)).scalar_subquery()
        new = self._database.insert_new(cursors).values(receiver=receiver, sequence=head)
        with self._database.writing() as connection:
            connection.execute(new)
            query = select(cursors.c.sequence).filter_by(receiver=receiver)
            return int(connection.execute(query).scalar_one())

    def move(self, receiver: str, sequence: int) -> None:
        behind = (cursors.c.receiver == receiver) & (cursors.c.sequence < sequence)
        with self._database.writing() as connection:
            connection.execute(update(cursors).where(behind).values(sequence=sequence))

    def keep_only(self, receivers: Iterable[str]) -> None:
        """So that a name which comes back is new again."""
        with self._database.writing() as connection:
            connection.execute(delete(cursors).where(cursors.c.receiver.not_in(list(receivers))))
