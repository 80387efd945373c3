#!/usr/bin/env bash
# Builds the Windows wheel on x86-64 Debian, and tests it under Wine. All is kept in build/windows.
#
# windows.sh PYTHON [PYTEST ARGUMENTS]: PYTHON has the build's requirements, and the wheel is for
# its version. Windows' own Python and GCC come from conda-forge, through micromamba.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
shift
cd "$(dirname "$0")/../.."
root=$PWD/build/windows
windows=$root/python
packages=$windows/Lib/site-packages
version=$("$python" -c "import sysconfig; print(sysconfig.get_python_version())")
tag=cp${version/./}

# Wine's own C library lacks functions that NumPy calls.
export WINEPREFIX=$root/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml="
export WINEPATH="Z:$windows;Z:$windows/Library/bin;Z:$windows/Library/mingw-w64/bin"
export KMP_AFFINITY=disabled # PyTorch's OpenMP would ask for NUMA nodes, which Wine cannot name
unset PYTHONPATH PYTHONPYCACHEPREFIX
# Wine lacks what `zig cc` asks of the file system, but runs the Clang inside it.
clang="Z:$packages/ziglang/zig.exe clang --target=x86_64-w64-mingw32"
clang+=" -isystem Z:$packages/ziglang/lib/include --sysroot=Z:$windows/Library/mingw-w64"
export CC=gcc TEST_COMPILERS="gcc;$clang"

install() {
  "$python" -m pip install --quiet --no-compile --upgrade --no-warn-conflicts \
    --constraint constraints.txt "$@"
}
install_for_windows() {
  install --platform win_amd64 --only-binary :all: --target "$packages" "$@"
}
# Wine gives Python no standard streams unless they are pipes.
on_windows() { : | wine "$windows/python.exe" "$@" 2>&1 | cat; }

set_up() {
  if ! command -v wine >/dev/null; then
    $([ "$(id -u)" = 0 ] || echo sudo) apt-get install --yes --no-install-recommends wine wine64
  fi
  if [ ! -e "$windows/python.exe" ]; then
    command -v micromamba >/dev/null || { echo "Install micromamba first." >&2 && exit 1; }
    micromamba create --yes --quiet --platform win-64 --prefix "$windows" --channel conda-forge \
      "python=$version" m2w64-gcc
  fi
  rm -rf "${windows:?}/lib" # laid out for Linux, and Wine would take it for Lib
  [ -e "$WINEPREFIX" ] || wine winecfg -v win10
  # Wine 8 lacks the function that gives random bytes to Rust's libraries, such as safetensors.
  local random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
  [ -e "$random" ] || wine gcc -shared -x c - -o "Z:$random" <<<'
    unsigned char SystemFunction036(void *, unsigned long);
    int ProcessPrng(void *to, unsigned long long count) { return SystemFunction036(to, count); }'

  # pip reads the requirements' conditions for this system, so those for Windows are named here,
  # and PyTorch's for Linux are left out.
  {
    "$python" -c "import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)['project']['dependencies'], sep='\n')" <pyproject.toml
    printf '%s\n' colorama tzdata pip pytest hypothesis onnxruntime onnxscript scikit-learn ziglang
    printf '%s\n' filelock fsspec networkx setuptools sympy
  } >"$root/requirements.txt"
  cat "$root/requirements.txt" constraints.txt | cmp --quiet - "$root/installed" && return
  install --target "$root/tools" ziglang
  install_for_windows --requirement "$root/requirements.txt"
  install_for_windows --no-deps torch
  cat "$root/requirements.txt" constraints.txt >"$root/installed"
}

build_wheel() {
  PATH=$(dirname "$python"):$PATH PYTHONPATH=$root/tools ZIG_GLOBAL_CACHE_DIR=$root/zig \
    _PYTHON_HOST_PLATFORM=win_amd64 \
    CXX='' "$python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$root" \
    --config-settings build-dir="$root/objects" \
    --config-settings cmake.define.CMAKE_SYSTEM_NAME=Windows \
    --config-settings cmake.define.CMAKE_SYSTEM_PROCESSOR=AMD64 \
    --config-settings cmake.define.SKBUILD_SOABI="$tag-win_amd64" \
    --config-settings cmake.define.NB_SUFFIX=".$tag-win_amd64.pyd" \
    --config-settings cmake.define.Python_INCLUDE_DIR="$windows/include" \
    --config-settings cmake.define.Python_LIBRARY="$windows/libs/python${version/./}.lib" \
    --config-settings cmake.define.Python_NumPy_INCLUDE_DIR="$packages/numpy/_core/include" .
}

check_libraries() {
  local allowed="^(KERNEL32|ntdll|api-ms-win-.*|python${version/./})\.dll$" needed
  needed=$(objdump --private-headers "$packages"/twogate/_native.*.pyd | sed -n 's/.*DLL Name: //p')
  if grep --invert-match --ignore-case --extended-regexp "$allowed" <<<"$needed"; then
    echo "The wheel needs these DLLs, which neither Windows nor Python brings." >&2
    exit 1
  fi
}

mkdir -p "$root"
set_up
build_wheel
on_windows -m pip install --quiet --no-index --no-deps --no-compile --force-reinstall \
  --no-warn-script-location "$root"/twogate-*-"$tag"-win_amd64.whl
check_libraries
if [ $# -gt 0 ]; then
  on_windows -m pytest "$@"
  exit
fi
on_windows -m pytest -q -p no:cacheprovider tests/release/test_{stored,windows}.py tests/core
# Wine's desktop starts first: started by a command, it would hold that command's pipe open.
on_windows -c "import ctypes, runpy
ctypes.windll.user32.GetDesktopWindow()
runpy.run_path('tests/release/installed.py', run_name='__main__')"
