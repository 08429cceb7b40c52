"""Compile every module that starts with a `# cython:` directive line."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCE = Path("src")
DIRECTIVES = {"language_level": 3, "auto_pickle": False, "cdivision": True}

extensions = [
    Extension(
        ".".join(path.relative_to(SOURCE).with_suffix("").parts),
        [str(path)],
        # GCC misjudges Cython's code for comparisons with None.
        extra_compile_args=["-O2", "-g0", "-Wno-array-bounds"],
    )
    for path in sorted(SOURCE.rglob("*.py"))
    if path.read_bytes().startswith(b"# cython:")
]
setup(
    ext_modules=cythonize(extensions, build_dir="build/c", include_path=[str(SOURCE)], compiler_directives=DIRECTIVES),
    options={"build_ext": {"parallel": True}},
)
