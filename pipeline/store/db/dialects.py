"""The few pieces of SQL that differ between SQLite and PostgreSQL, or that steer their query planners.

Lists travel as one parameter. That lifts the limit on a statement's parameters, and lets the
statements of the hot paths be built once: building one costs more than running it.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    CursorResult,
    Dialect,
    Double,
    FromClause,
    Integer,
    Row,
    Table,
    Text,
    TypeDecorator,
    bindparam,
    cast,
    func,
    literal_column,
    select,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from rewardline._pipeline.common.fast_json import fast_json

Record = Row[*tuple[Any, ...]]
_Value = TypeVar("_Value")


class now(FunctionElement[float]):
    """The database's clock in Unix seconds, so that hosts need not agree on the time."""

    type = Double()
    inherit_cache = True


@compiles(now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


_NOW = select(now())


def database_time(connection: Connection) -> float:
    return connection.execute(_NOW).scalar_one()


def unindexed(column: ColumnElement[_Value]) -> ColumnElement[_Value]:
    """The same value, as `column + 0` or `column || ''`, for which a planner cannot use an index.

    Neither database takes hints, and both may choose an index that walks a whole run, or all finished
    work, where another leads straight to a few rows. This hides the bad index in a filter or an order.
    """
    if isinstance(column.type, Integer):
        return column + literal_column("0")
    return column.concat(literal_column("''"))


def inlined(constant: str) -> ColumnElement[str]:
    """One of our own constants as SQL text, so that a prepared plan knows how few rows have it."""
    return literal_column(f"'{constant}'", Text)


def is_set(column: ColumnElement[Any]) -> ColumnElement[bool]:
    """IS NOT NULL for a number that is never negative. As a range, it leads a planner to the index."""
    return column >= 0


def has_prefix(column: ColumnElement[str], prefix: str) -> ColumnElement[bool]:
    """Whether it is `prefix` and more. LIKE alone would use no index, so a range goes with it."""
    return (column > prefix) & column.startswith(prefix)


class _Keys(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str:
        listed = json.dumps(list(value))
        return listed if dialect.name == "sqlite" else "{" + listed[1:-1] + "}"


class _InIds(FunctionElement[bool]):
    inherit_cache = True


def in_ids(column: ColumnElement[Any], parameter: str = "ids") -> ColumnElement[bool]:
    """`column IN` the integers or hashes that are passed as `parameter`."""
    return _InIds(column, bindparam(parameter, type_=_Keys()))


@compiles(_InIds, "sqlite")
def _sqlite_in_ids(element: _InIds, compiler: Any, **options: Any) -> str:
    column, keys = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({keys}))"


@compiles(_InIds, "postgresql")
def _postgresql_in_ids(element: _InIds, compiler: Any, **options: Any) -> str:
    column, keys = (compiler.process(clause, **options) for clause in element.clauses)
    kind = "bigint" if isinstance(next(iter(element.clauses)).type, Integer) else "text"
    return f"{column} = ANY(CAST({keys} AS {kind}[]))"


class _Entries(FunctionElement[Any]):
    inherit_cache = True


def text_pairs(parameter: str) -> FromClause:
    """A table, with the columns `key` and `value`, of the map that is passed as JSON text."""
    return _Entries(bindparam(parameter, type_=Text)).table_valued("key", "value", name=parameter)


def id_pairs(parameter: str) -> tuple[FromClause, ColumnElement[int], ColumnElement[int]]:
    """A table, and its two columns, of the map from id to id that is passed as JSON text."""
    entries = text_pairs(parameter)
    return entries, cast(entries.c.key, BigInteger), cast(entries.c.value, BigInteger)


@compiles(_Entries, "sqlite")
def _sqlite_entries(element: _Entries, compiler: Any, **options: Any) -> str:
    return f"json_each({compiler.process(element.clauses, **options)})"


@compiles(_Entries, "postgresql")
def _postgresql_entries(element: _Entries, compiler: Any, **options: Any) -> str:
    return f"json_each_text(CAST({compiler.process(element.clauses, **options)} AS json))"


def upsert(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes ON CONFLICT."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def insert_rows(
    connection: Connection,
    table: Table,
    rows: Sequence[Mapping[str, Any]],
    returning: tuple[str, ...] = (),
    replace: bool = False,
) -> CursorResult[*tuple[Any, ...]]:
    """Insert one or more rows with the same keys. With `replace`, they overwrite rows of the same key."""
    dialect, names = connection.dialect.name, tuple(rows[0])
    statement = _bulk_insert(dialect, table, names, returning, replace)
    if dialect == "postgresql":
        return connection.execute(statement, {"rows": fast_json(rows)})
    if returning:
        return connection.execute(statement, rows)
    return _execute_many(connection, statement, {name: [row[name] for row in rows] for name in names})


@cache
def _bulk_insert(
    dialect: str, table: Table, names: tuple[str, ...], returning: tuple[str, ...], replace: bool
) -> Any:
    statement = upsert(dialect, table)
    if dialect == "postgresql":
        statement = statement.from_select(names, select(_document_rows(table, names)))
    if replace:
        newer = {name: statement.excluded[name] for name in names}
        statement = statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=newer)
    return statement.returning(*table.c[returning]) if returning else statement


def update_rows(
    connection: Connection, table: Table, names: tuple[str, ...], rows: Sequence[tuple[Any, ...]]
) -> None:
    """Each row has the values of `names`, which include the primary key."""
    statement = _bulk_update(connection.dialect.name, table, names)
    if connection.dialect.name == "sqlite":
        keys = [f"new_{name}" for name in names]
        _execute_many(connection, statement, dict(zip(keys, zip(*rows, strict=True), strict=True)))
    else:
        document = fast_json([dict(zip(names, row, strict=True)) for row in rows])
        connection.execute(statement, {"rows": document})


def _execute_many(
    connection: Connection, statement: Any, columns: Mapping[str, Sequence[Any]]
) -> CursorResult[*tuple[Any, ...]]:
    """For SQLite, which stores a row in less time than SQLAlchemy takes to prepare its parameters."""
    sql, converters = _for_sqlite(statement, tuple(columns))
    ordered = [map(convert, columns[name]) if convert else columns[name] for name, convert in converters]
    return connection.exec_driver_sql(sql, list(zip(*ordered, strict=True)))


@cache
def _for_sqlite(statement: Any, names: tuple[str, ...]) -> tuple[str, list[tuple[str, Any]]]:
    dialect = sqlite.dialect(json_serializer=fast_json)
    compiled = statement.compile(dialect=dialect, column_keys=names)
    return compiled.string, [
        (name, compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect))
        for name in compiled.positiontup
    ]


@cache
def _bulk_update(dialect: str, table: Table, names: tuple[str, ...]) -> Any:
    given = _document_rows(table, names).c
    new: dict[str, Any] = {
        name: bindparam(f"new_{name}") if dialect == "sqlite" else given[name] for name in names
    }
    same = [key == new.pop(key.name) for key in table.primary_key]
    return update(table).where(*same).values(new)


def _document_rows(table: Table, names: tuple[str, ...]) -> FromClause:
    """For PostgreSQL, from one JSON document: psycopg would run a statement for each row."""
    document = func.json(bindparam("rows", type_=Text))
    return func.json_populate_recordset(literal_column(f'NULL::"{table.name}"'), document).table_valued(
        *names
    )
