"""Errors for names that do not exist, with the nearest ones that do."""

from collections.abc import Iterable
from difflib import get_close_matches

from everycall.catalog import RELATIONS, Relation
from everycall.sql import functions
from everycall.sql.outcome import QueryError


def unknown_table(name: str, others: Iterable[str] = ()) -> QueryError:
    known = [*others, *(relation.name for relation in RELATIONS.values() if not relation.internal)]
    remedy = _nearest(name, known) + "`everycall query --schema` lists the tables."
    return QueryError("invalid_sql", f"There is no table {name!r}.", remedy)


def unknown_function(name: str) -> QueryError:
    remedy = _nearest(name, functions.ALLOWED) + "Functions that reach outside the catalog are not available."
    return QueryError("invalid_sql", f"There is no function {name!r}.", remedy)


def unknown_column(name: str, relations: Iterable[Relation], aliases: Iterable[str]) -> QueryError:
    used = {relation.name: _column_names(relation) for relation in relations}
    near = {*aliases, *(column for columns in used.values() for column in columns)} - {name}
    remedy = _nearest(name, near)
    owners = [each.name for each in RELATIONS.values() if not each.internal and name in _column_names(each)]
    if owners:
        remedy += f"It is a column of {', '.join(owners)}. "
    elif not remedy:
        remedy = "If it is meant as text, put it in single quotes. "
    remedy += f"`everycall query --schema{f' --table {next(iter(used))}' if len(used) == 1 else ''}` lists the columns."
    return QueryError("invalid_sql", f"There is no column {name!r} here.", remedy)


def _column_names(relation: Relation) -> list[str]:
    return [column.name for column in relation.columns if not column.hidden]


def _nearest(name: str, known: Iterable[str]) -> str:
    known = sorted(set(known))
    matches = get_close_matches(name.lower(), known, n=1) or [each for each in known if name.lower() in each][:1]
    return f"Did you mean {matches[0]}? " if matches else ""
