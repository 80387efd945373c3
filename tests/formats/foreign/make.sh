#!/usr/bin/env bash
# Writes files/ anew: tiny models as each framework saves them, with that framework's outputs.
# Run it in the development environment, on x86-64 Linux with micromamba. The argument is a
# folder for the other environments, of about 5 GB.
set -euo pipefail
scratch=$(realpath "$1")
cd "$(dirname "$0")"

# run PYTHON "PIP ARGUMENTS" MAKER [ARGUMENT] runs a maker with those packages in front.
run() {
  local target=$scratch/${2%% *}
  # shellcheck disable=SC2086
  [ -d "$target" ] || "$1" -m pip install --quiet --no-compile --target "$target" $2
  PYTHONPATH=$target "$1" "makers/$3.py" files "${@:4}"
}

old=$scratch/python3.7/bin/python
if [ ! -e "$old" ]; then
  micromamba create --yes --quiet --prefix "$scratch/python3.7" -c conda-forge python=3.7 pip
  "$old" -m pip install --quiet --no-compile tensorflow-cpu==1.15.0 h5py==2.10.0 \
    protobuf==3.20.3 numpy==1.18.5 scipy pyyaml
fi
new=$scratch/tf-keras/bin/python
if [ ! -e "$new" ]; then
  python -m venv "$scratch/tf-keras"
  "$new" -m pip install --quiet --no-compile tensorflow==2.22.1 tf-keras==2.22.0
fi

export KERAS_BACKEND=tensorflow
"$old" makers/keras_releases.py files tensorflow.keras
run "$old" "tensorflow-cpu==2.1.0 tensorflow-estimator==2.1.0 --no-deps" keras_releases tensorflow.keras
run "$old" "keras==2.0.6 --no-deps" keras_releases keras
run "$old" "keras==2.3.1 --no-deps" keras_releases keras
run "$new" "tf2onnx==1.17.0 onnx --no-deps" keras_2

export KERAS_BACKEND=torch
run python "keras==3.10.0 --no-deps" keras_releases keras
python makers/pytorch.py files
# Its trainer's own imports; it also lists packages for its window and for recording sound.
run python "neural-amp-modeler==0.13.0 --no-deps pytorch_lightning==2.6.1 \
  lightning_utilities torchmetrics librosa lazy_loader wavio tqdm" neural_amp_modeler
