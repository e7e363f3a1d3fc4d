"""Statements that every step runs. SQLAlchemy writes their SQL once, and then only hands it to the driver."""

import functools
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler


def execute(connection: sa.Connection, statement: sa.ClauseElement, rows: Sequence[Mapping[str, Any]]) -> None:
    """Every parameter must be in each row, as a value that the driver takes as it is."""
    text, values = _compile(statement, connection.dialect, tuple(rows[0]))
    connection.exec_driver_sql(text, [values(row) for row in rows])


@functools.lru_cache(256)
def _compile(
    statement: sa.ClauseElement, dialect: sa.Dialect, names: tuple[str, ...]
) -> tuple[str, Callable[[Mapping[str, Any]], tuple[Any, ...]]]:
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    assert isinstance(compiled, SQLCompiler) and compiled.positiontup and len(compiled.positiontup) > 1
    return str(compiled), itemgetter(*compiled.positiontup)
