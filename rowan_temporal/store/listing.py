"""Pages of Agents or Runs, oldest first, filtered by metadata through an index."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ..domain.errors import InvalidArgument, InvalidCursor
from ..domain.values import digest
from .database import Database, Row
from .schema import labels

MAX_PAGE = 1000


def _label(table: sa.Table, key: str, value: Any) -> str:
    return digest(table.name, key, int(value) if isinstance(value, float) and value.is_integer() else value)


def insert_labelled(
    connection: sa.Connection, table: sa.Table, row: dict[str, Any], metadata: Mapping[str, Any]
) -> None:
    number = connection.execute(table.insert(), row).inserted_primary_key
    if number and metadata:
        rows = [{"label": _label(table, *item), "number": number[0], "owner": row["id"]} for item in metadata.items()]
        connection.execute(labels.insert(), rows)


async def read_page(
    db: Database,
    table: sa.Table,
    filters: Sequence[sa.ColumnElement[bool]],
    metadata: Mapping[str, Any],
    after: str | None,
    limit: int,
    newest_first: bool = False,
) -> tuple[Sequence[Row], str | None]:
    if not isinstance(limit, int) or not 1 <= limit <= MAX_PAGE:
        raise InvalidArgument(f"limit must be a whole number from 1 to {MAX_PAGE}.")
    query, order = sa.select(table).where(*filters), table.c.number
    for item in metadata.items():
        match = labels.alias()
        query = query.join(match, (match.c.number == table.c.number) & (match.c.label == _label(table, *item)))
        order = match.c.number
    if after is not None:
        prefix, _, number = str(after).partition(".")
        if prefix != table.name or not number.isdecimal() or len(number) > 18:
            raise InvalidCursor("`after` must be the `next` of an earlier page of the same list.")
        query = query.where(order < int(number) if newest_first else order > int(number))
    rows = await db.read(query.order_by(order.desc() if newest_first else order).limit(limit + 1))
    return rows[:limit], f"{table.name}.{rows[limit - 1].number}" if len(rows) > limit else None
