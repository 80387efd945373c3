#!/usr/bin/env bash
# Runs the tests with every requirement at its lower bound, or at its latest release.
# Usage: versions.sh oldest|newest FOLDER [PYTEST ARGUMENTS]
# PyTorch comes from conda-forge, through micromamba, because PyPI's builds for Linux bring CUDA.
set -euo pipefail
cd "$(dirname "$0")/../.."
age=$1 folder=$(realpath --canonicalize-missing "$2")
shift 2

case $age in
  oldest)
    base=(python=3.11 "pytorch=2.6=cpu*")
    # Old libraries use what their own, newer requirements deprecate.
    export PYTEST_ADDOPTS="-W ignore::DeprecationWarning" ;;
  newest) base=("pytorch=*=cpu*") ;;
  *) echo "Expected oldest or newest, got $age." >&2 && exit 2 ;;
esac
[ -d "$folder/conda-meta" ] ||
  micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "${base[@]}" pip
export PATH=$folder/bin:$PATH

{
  python -m pip list --format freeze | grep ^torch==
  [ "$age" = newest ] || python tests/release/lowest.py
} >"$folder/constraints.txt"
# What conda-forge brought along, such as NumPy, is replaced too.
python -m pip install --quiet --no-compile --constraint "$folder/constraints.txt" \
  --upgrade --upgrade-strategy eager ".[test]"
python --version
python -m pip list --format freeze | grep -E '^(flax|jax|keras|numpy|onnx[a-z]*|pandas|torch)=='
# The generated pages follow the pinned typer's help.
python -m pytest --continue-on-collection-errors \
  --deselect tests/release/test_docs.py::test_the_generated_pages_are_current "$@"
