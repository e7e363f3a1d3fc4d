"""Idempotency keys."""

from typing import NamedTuple

import sqlalchemy as sa

from ..domain.errors import IdempotencyConflict
from ..domain.values import checked_key, digest, new_id
from .database import Database, Row
from .schema import keys


class Key(NamedTuple):
    key: str
    request: str

    @classmethod
    def of(cls, scope: str, key: str | None, *request: object) -> "Key":
        given = new_id("key") if key is None else checked_key(key, "idempotency_key")
        return cls(digest(scope, given), digest(*request))

    def check(self, first_request: str, owner: str) -> None:
        if first_request != self.request:
            raise IdempotencyConflict(
                "This idempotency_key was used for a different request. Repeat that one exactly, or use a new key.",
                first=owner,
            )


class Keys:
    def __init__(self, db: Database) -> None:
        self._claim = db.store.insert(keys).on_conflict_do_nothing().returning(keys.c.owner)

    def claim(self, connection: sa.Connection, key: Key, owner: str, token: str | None = None) -> Row | None:
        """`None` if the key is new. Else the first request's `owner`, the record that it made, and config `token`."""
        if connection.scalar(self._claim, {**key._asdict(), "owner": owner, "token": token}):
            return None
        first = connection.execute(sa.select(keys).where(keys.c.key == key.key)).one()
        key.check(first.request, first.owner)
        return first
