#!/bin/sh
# Make the environment $1, if it is missing, and install the dependency groups that follow. PYTHON picks the interpreter.
set -eu
venv=$1
shift

fail() {
    echo "$1" >&2
    exit 1
}

is_supported() {
    "$1" -c 'import sys, sysconfig
sys.exit(not (3, 12) <= sys.version_info[:2] <= (3, 15) or sysconfig.get_config_var("Py_GIL_DISABLED") == 1)' 2>/dev/null
}

find_python() {
    for name in python3.13 python3.14 python3.12 python3.15; do
        for python in "$name" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin/"$name"; do
            if is_supported "$python"; then
                echo "$python"
                return
            fi
        done
    done
    uv python find --no-project '>=3.12,<3.16' 2>/dev/null || echo python3
}

compiler=${CC:-cc}
command -v "${compiler%% *}" >/dev/null ||
    fail "No C compiler. Install one: apt install build-essential, dnf install gcc, or xcode-select --install."

if [ ! -x "$venv/bin/python" ]; then
    python=${PYTHON:-$(find_python)}
    is_supported "$python" ||
        fail "No Python 3.12 to 3.15. Install one (uv python install 3.13), or name it: make PYTHON=/path/to/python."
    # Given a bare name, uv may download an interpreter of its own.
    python=$("$python" -c 'import sys; print(sys.executable)')
    [ -f "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ] ||
        fail "$python has no C headers. Install them: apt install python3-dev, or dnf install python3-devel."
    if command -v uv >/dev/null; then uv venv --quiet --python "$python" "$venv"; else "$python" -m venv "$venv"; fi
fi

groups=$(printf ' --group %s' "$@")
if command -v uv >/dev/null; then
    install="uv pip install --quiet --python $venv/bin/python"
else
    install="$venv/bin/python -m pip install --quiet"
    "$venv/bin/python" -c 'import pip' 2>/dev/null || "$venv/bin/python" -m ensurepip >/dev/null
    $install 'pip>=25.1' # for --group
fi
$install --group build $groups
# Compiling first lets the editable install, and every later build, redo only what changed.
"$venv/bin/python" setup.py --quiet build_ext --inplace >/dev/null
$install --no-build-isolation --editable .
