# cython: binding=False
"""Which of the four endings an exception gives a call. No code of the exception's class is run."""

import cython
from cython.cimports.everycall.recorder.monitor.structs import CANCELLED, ERRORED, EXITED, SUCCEEDED

from everycall.recorder.capturing.attributes import bases, class_name, module_name

ENDINGS = {
    "builtins.StopIteration": SUCCEEDED,
    "builtins.StopAsyncIteration": SUCCEEDED,
    "builtins.SystemExit": EXITED,
    "builtins.GeneratorExit": CANCELLED,
    "builtins.KeyboardInterrupt": CANCELLED,
    "asyncio.exceptions.CancelledError": CANCELLED,
    "concurrent.futures._base.CancelledError": CANCELLED,
    "greenlet.GreenletExit": CANCELLED,
    "trio.Cancelled": CANCELLED,
}
MOST_KNOWN_CLASSES = 1024

# By id, with the class, so that the id is not reused.
known = cython.declare(dict, {})
latest = cython.declare(tuple, (ERRORED, None))


def treat_as_control_flow(names: tuple[str, ...]) -> None:
    """Each name is a class's, bare or with its module."""
    ENDINGS.update(dict.fromkeys(names, CANCELLED))


def name_of(kind: object) -> str:
    return class_name(kind)


def ending_of(error: BaseException) -> cython.int:
    global latest
    kind = type(error)
    if kind is latest[1]:
        return latest[0]
    key: object = cython.cast(cython.size_t, cython.cast(cython.p_void, kind))
    entry: tuple[int, type] = known.get(key)
    if entry is None:
        if len(known) >= MOST_KNOWN_CLASSES:
            known.clear()
        names = [name for base in bases(kind) for name in (f"{module_name(base)}.{class_name(base)}", class_name(base))]
        endings = [ENDINGS[name] for name in names if name in ENDINGS]
        entry = known[key] = (endings[0] if endings else ERRORED, kind)
    latest = entry
    return entry[0]


def is_clean_exit(error: BaseException) -> cython.bint:
    code = vars(SystemExit)["code"].__get__(error)
    return code is None or (isinstance(code, int) and int.__and__(code, 255) == 0)
