#!/bin/sh
# Compile another way, under build/, with the tools of the environment $2. Further arguments go to pytest.
#   asan    run the recorder's tests under AddressSanitizer
#   arm64   cross-compile for Linux, and run the recorder's tests under qemu
#   macos   cross-compile for Apple silicon, which can only be compiled here
set -eu
kind=$1
python=$PWD/$2/bin/python
shift 2
folder=$PWD/build/$kind
version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
mkdir -p "$folder"

need() {
    command -v "$1" >/dev/null || { echo "$1 is missing: $2" >&2 && exit 1; }
}

from_conda() { # folder, platform, package
    need micromamba "it fetches $3 for $2 from conda-forge"
    [ -d "$1/bin" ] ||
        CONDA_OVERRIDE_OSX=11.0 micromamba create --quiet --yes --prefix "$1" --platform "$2" --channel conda-forge "$3"
}

build_wheel() { # with the options of bdist_wheel
    rm -rf "$folder/objects" "$folder"/*.whl
    CFLAGS="-DNDEBUG -fno-strict-overflow -Werror=implicit-function-declaration ${FLAGS:-}" \
        "$python" -W ignore setup.py --quiet \
        build --build-base "$folder/objects" bdist_wheel --dist-dir "$folder" "$@" >/dev/null
}

cross_compile() { # the wheel's platform, the modules' platform, the compiler, the linker's options
    CC=$3 LDSHARED="$3 -shared ${4:-}" CPPFLAGS="-I$folder/python/include/python$version" \
        SETUPTOOLS_EXT_SUFFIX=".cpython-$(echo "$version" | tr -d .)-$2.so" build_wheel --plat-name "$1"
}

install_for() {
    need uv "pip install uv"
    uv venv --quiet --clear --python "$1" "$folder/venv"
    uv pip install --quiet --python "$folder/venv/bin/python" --group recorder-tests "$folder"/*.whl
}

case $kind in
asan)
    CC=gcc FLAGS="-fsanitize=address -fno-omit-frame-pointer" build_wheel
    install_for "$python"
    rm -f "$folder"/report.*
    # Reports go to files, because a test may expect its program to fail. DuckDB's exceptions need libstdc++ loaded early.
    status=0
    LD_PRELOAD="$(gcc -print-file-name=libasan.so) libstdc++.so.6" PYTHONMALLOC=malloc \
        ASAN_OPTIONS="detect_leaks=0:log_path=$folder/report" \
        "$folder/venv/bin/pytest" -n auto tests/recorder "$@" || status=$?
    ! cat "$folder"/report.* 2>/dev/null && exit $status
    exit 1
    ;;
arm64)
    need qemu-aarch64 "apt install qemu-user"
    need aarch64-linux-gnu-gcc "apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
    from_conda "$folder/python" linux-aarch64 "python=$version"
    # A script in the interpreter's place lets programs start it as usual, with no change to the kernel's settings.
    emulated=$folder/python/bin/python$version
    [ -f "$emulated.arm64" ] || mv "$emulated" "$emulated.arm64"
    printf '#!/bin/sh\nexec %s -L /usr/aarch64-linux-gnu -0 "$0" "%s" "$@"\n' \
        "$(command -v qemu-aarch64)" "$emulated.arm64" >"$emulated"
    chmod +x "$emulated"
    cross_compile linux_aarch64 aarch64-linux-gnu aarch64-linux-gnu-gcc
    install_for "$emulated"
    "$folder/venv/bin/pytest" -n auto tests/recorder "$@"
    ;;
macos)
    from_conda "$folder/zig" linux-64 zig
    from_conda "$folder/python" osx-arm64 "python=$version"
    PATH=$PATH:$folder/zig/bin
    cross_compile macosx_11_0_arm64 darwin "zig cc -target aarch64-macos.11.0" "-undefined dynamic_lookup"
    ls "$folder"/*.whl
    ;;
esac
