"""A mypy plugin that gives a compiled class the attributes that its .pxd file declares, each of any type."""

import re
from pathlib import Path

from mypy.nodes import MDEF, SymbolTableNode, Var
from mypy.plugin import Plugin
from mypy.types import AnyType, TypeOfAny

SOURCE = Path(__file__).parent.parent / "src"
CLASS = re.compile(r"^cdef class (\w+).*\n((?:    .*\n)+)", re.M)
ATTRIBUTES = re.compile(r"^    cdef (?:public |readonly )?\w+ ([\w, *]+?)(?:  #.*)?$", re.M)


class Declarations(Plugin):
    def __init__(self, options):
        super().__init__(options)
        self.attributes = {
            ".".join((*file.relative_to(SOURCE).with_suffix("").parts, name)): ATTRIBUTES.findall(body)
            for file in SOURCE.rglob("*.pxd")
            for name, body in CLASS.findall(file.read_text())
        }

    def get_customize_class_mro_hook(self, fullname):
        def declare(context):
            for name in re.findall(r"\w+", " ".join(self.attributes[fullname])):
                variable = Var(name, AnyType(TypeOfAny.special_form))
                variable.info, variable._fullname = context.cls.info, f"{fullname}.{name}"
                context.cls.info.names.setdefault(name, SymbolTableNode(MDEF, variable))

        return declare if fullname in self.attributes else None


def plugin(version):
    return Declarations
