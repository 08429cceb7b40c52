"""Keep the recorder's imports apart from a project file that is named like a standard module, such as queue.py.

The recorder must get the standard module, and the program its own.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

# The packages whose modules are otherwise imported late, when the program's folder is on the path.
LATE_PACKAGES = ("evidence", "recorder", "integrations")


def with_standard_modules(start: Callable[[], object]) -> None:
    """Call `start`. If the program shadows a standard module, import all of the recorder now, out of its sight."""
    library = os.path.dirname(os.__file__)
    ahead = sys.path[: sys.path.index(library)] if library in sys.path else []
    # Python, or a server's command, puts one of the last two on the path after `sitecustomize` has run.
    folders = {*ahead, os.path.dirname(sys.argv[0]), ""}
    shadowed = {name for folder in folders for name in _standard_names(folder or ".")}
    if not shadowed:
        start()
        return
    path = sys.path[:]
    before = _loaded(shadowed)
    for name, module in before.items():
        if not (getattr(module, "__file__", None) or library).startswith(library):
            del sys.modules[name]
    sys.path[:] = [entry for entry in path if entry not in ahead or not _standard_names(entry or ".")]
    try:
        _import_late_modules()
        start()
    finally:
        sys.path[:] = path
        for name in _loaded(shadowed):
            del sys.modules[name]
        sys.modules.update(before)


def _standard_names(folder: str) -> list[str]:
    try:
        entries = os.listdir(folder)
    except OSError:
        return []
    return [
        name
        for entry in entries
        if (name := entry.removesuffix(".py")) in sys.stdlib_module_names
        and (name != entry or os.path.exists(f"{folder}/{entry}/__init__.py"))
    ]


def _loaded(packages: set[str]) -> dict[str, ModuleType]:
    return {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] in packages}


def _import_late_modules() -> None:
    __import__("everycall.store.upkeep")
    __import__("everycall.store.tidying")
    own_folder = os.path.dirname(os.path.dirname(__file__))
    for package in LATE_PACKAGES:
        for folder, _, files in os.walk(f"{own_folder}/{package}"):
            prefix = "everycall" + folder.removeprefix(own_folder).replace(os.sep, ".")
            for file in files:
                if file.endswith(".py") and file != "__init__.py":
                    __import__(f"{prefix}.{file.removesuffix('.py')}")
