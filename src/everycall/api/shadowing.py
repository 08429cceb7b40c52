"""Keep the recorder's imports apart from a project file that is named like a standard module, such as queue.py.

The recorder must get the standard module, and the program its own.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


class StandardModules:
    """Inside this block imports find the standard modules. Afterwards the program finds its own again."""

    def __enter__(self) -> None:
        library = os.path.dirname(os.__file__)
        ahead = sys.path[: sys.path.index(library)] if library in sys.path else []
        # Python, or a server's command, puts one of the last two on the path after `sitecustomize` has run.
        folders = {*ahead, os.path.dirname(sys.argv[0]), ""}
        self._shadowed = {name for folder in folders for name in _standard_names(folder or ".")}
        if self._shadowed:
            self._path, self._before = sys.path[:], _loaded(self._shadowed)
            for name, module in self._before.items():
                if not (getattr(module, "__file__", None) or library).startswith(library):
                    del sys.modules[name]
            sys.path[:] = [entry for entry in self._path if entry not in ahead or not _standard_names(entry or ".")]

    def __exit__(self, *_: object) -> None:
        if self._shadowed:
            sys.path[:] = self._path
            for name in _loaded(self._shadowed):
                del sys.modules[name]
            sys.modules.update(self._before)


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
