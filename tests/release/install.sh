#!/usr/bin/env bash
# Installs the last commit in empty environments outside the checkout, and uses it there.
# Usage: install.sh OLDEST_PYTHON NEWEST_PYTHON
set -euo pipefail
project=$(cd "$(dirname "$0")/../.." && pwd)
oldest=$1 newest=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fresh() { rm -rf env && "$1" -m venv env; }
pip() { env/bin/python -m pip --disable-pip-version-check "$@"; }
install() { pip install --quiet --no-compile "$@"; }
use() {
  echo "== $1: $(env/bin/python --version), $(pip freeze | grep -i ^numpy==)"
  env/bin/python "$project/tests/release/installed.py"
}

fresh "$oldest"
git clone --quiet "$project" source
install build
env/bin/python -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
wheel=$(echo dist/*.whl)

fresh "$oldest"
env/bin/python source/tests/release/lowest.py >lowest.txt
install --constraint lowest.txt "$wheel"
use "A wheel, with the oldest requirements"

for packages in numpy torch jax flax "keras jax"; do
  fresh "$oldest"
  # shellcheck disable=SC2086  # several words
  install --constraint source/constraints.txt numpy $packages
  install --no-deps "$wheel"
  echo "== Without dependencies, beside $packages"
  env/bin/python "$project/tests/release/layers_alone.py" "${packages%% *}"
done

fresh "$newest"
install dist/*.tar.gz
use "An sdist, with the newest requirements"

fresh "$oldest"
install --constraint source/constraints.txt "git+file://$project"
use "A git URL, with the pinned requirements"

pip freeze | sort >plain.txt
for extra in torch torch,tensorboard onnx keras flax sklearn; do
  install --constraint source/constraints.txt "twogate[$extra]"
  use "The extra $extra"
  # The next case builds on torch, which is slow to install.
  [ "$extra" != torch ] || continue
  pip freeze | sort | comm -13 plain.txt - >added.txt
  pip uninstall --quiet --yes --requirement added.txt
done
