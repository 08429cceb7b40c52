"""Compile every module that starts with a `# cython:` directive line."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCE = Path("src")
DIRECTIVES = {"language_level": 3, "auto_pickle": False, "cdivision": True, "binding": False}
# Cython's own support code, which every module would otherwise hold a copy of.
SHARED = "everycall._cython"
# GCC misjudges Cython's code for comparisons with None.
FLAGS = ["-O2", "-g0", "-Wno-array-bounds"]

extensions = [
    Extension(".".join(path.relative_to(SOURCE).with_suffix("").parts), [str(path)], extra_compile_args=FLAGS)
    for path in sorted(SOURCE.rglob("*.py"))
    if path.read_bytes().startswith(b"# cython:")
]
setup(
    ext_modules=cythonize(
        [Extension(SHARED, ["build/c/_cython.c"], extra_compile_args=FLAGS), *extensions],
        build_dir="build/c",
        include_path=[str(SOURCE)],
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED,
        shared_utility_features_disabled=["MemoryView"],
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
