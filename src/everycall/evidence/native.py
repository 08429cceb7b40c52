# cython: binding=False
"""What the evidence code needs from C: the slots of facts, and the user as whom a thread opens files.

Turning rows into columns is a large share of a run's cost, so it reads the rows' slots directly.
"""

from __future__ import annotations

from types import MemberDescriptorType

import cython
from cython import cast, p_char, pointer
from cython.cimports.cpython.object import PyObject
from cython.cimports.everycall.evidence.native import (
    PyMemberDescrObject,
    c_regain_file_access,
    c_set_thread_file_user,
    c_thread_file_user,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def slot(row: object, offset: cython.Py_ssize_t) -> pointer[PyObject]:
    return cast(pointer[pointer[PyObject]], cast(p_char, cast(cython.p_void, row)) + offset)[0]


@cython.cfunc
@cython.exceptval(-1)
def offset_of(table: Any, name: str) -> cython.Py_ssize_t:
    member = getattr(table, name)
    if type(member) is not MemberDescriptorType:
        raise TypeError(f"{table.__name__}.{name} is not kept in a slot")
    return cast(pointer[PyMemberDescrObject], member).d_member.offset


@cython.cfunc
def check_rows(table: Any, rows: list[Any]) -> None:
    for row in rows:
        if type(row) is not table:
            raise TypeError(f"{type(row).__name__} among the rows of {table.__name__}")


def rows_where(table: Any, rows: list[Any], name: str, wanted: Any) -> list[Any]:
    """The rows whose field `name` is in `wanted`."""
    check_rows(table, rows)
    offset: cython.Py_ssize_t = offset_of(table, name)
    return [row for row in rows if cast(object, slot(row, offset)) in wanted]


def columns_of(table: Any, rows: list[Any]) -> list[list[Any]]:
    """One list for each field, in order. A field that is the same object in every row has only that one value."""
    check_rows(table, rows)
    columns = []
    for name in table.__struct_fields__:
        offset: cython.Py_ssize_t = offset_of(table, name)
        first: pointer[PyObject] = slot(rows[0], offset)
        for row in rows:
            if slot(row, offset) != first:
                columns.append([cast(object, slot(row, offset)) for row in rows])
                break
        else:
            columns.append([cast(object, first)])
    return columns


def thread_file_user() -> int:
    return c_thread_file_user()


def set_thread_file_user(user: int, group: int) -> None:
    c_set_thread_file_user(user, group)


def regain_file_access() -> None:
    c_regain_file_access()
