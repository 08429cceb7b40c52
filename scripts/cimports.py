"""Contracts for import-linter that also see cimports, in modules and in their .pxd files."""

import re
from pathlib import Path

from importlinter.contracts.forbidden import ForbiddenContract
from importlinter.contracts.layers import LayersContract

SOURCE = Path(__file__).parent.parent / "src"
CIMPORT = re.compile(r"from (?:cython\.cimports\.(everycall\S+) import|(everycall\S+) cimport)")


class WithCimports:
    def check(self, graph, verbose):
        for file in (*SOURCE.rglob("*.py"), *SOURCE.rglob("*.pxd")):
            importer = ".".join(file.relative_to(SOURCE).with_suffix("").parts)
            for number, line in enumerate(file.read_text().splitlines(), 1):
                if (found := CIMPORT.match(line)) and (imported := found[1] or found[2]) != importer:
                    graph.add_import(importer=importer, imported=imported, line_number=number, line_contents=line)
        return super().check(graph, verbose)


class Layers(WithCimports, LayersContract): ...


class Forbidden(WithCimports, ForbiddenContract): ...
