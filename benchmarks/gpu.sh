#!/usr/bin/env bash
# The GPU tests and the benchmark, with what matters most first: benchmarks/gpu.sh [DEVICE [FLAGS OF speed.py]]
# It needs pytest-xdist and no network. A step that is still running after nine and a half minutes is stopped, and the
# script fails. On a CPU it leaves out the tests and the compiled cases; give it a small size there.
set -uo pipefail
cd "$(dirname "$0")/.."
export HF_HUB_OFFLINE=1 PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
device=${1:-cuda} flags=("${@:2}")

python - "$device" <<'END' || exit 1
import re, sys, timm
if [int(number) for number in re.findall(r"\d+", timm.__version__)[:3]] < [1, 0, 32]:
    sys.exit(f"This needs timm 1.0.32 or later, not {timm.__version__}.")
import torch
if sys.argv[1].startswith("cuda") and not torch.cuda.is_available():
    sys.exit("This needs a CUDA GPU.")
END

status=0
step() {
    timeout --kill-after 10 $((SECONDS < 570 ? 570 - SECONDS : 1)) "$@" && return
    echo "Failed or out of time: $*" >&2
    status=1
    return 1
}
# float16 is what train.py --amp means. Later flags win over earlier ones.
speed() { step python benchmarks/speed.py --device "$device" --dtypes float16 --rounds 30 "$@" ${flags[@]+"${flags[@]}"}; }
tests() { [[ $device != cuda* ]] || step python -m pytest -q -n 3 -m gpu tests/backbone/test_training.py -k "$1"; }
swin=swin_tiny_patch4_window7_224
small=(--models resnet winter_vit_conv_nano --sizes 64 --opt nmuon --drop-path 0)

tests "not compiled"
# The recipes finetune and scratch have batches of 16 and 128. Small batches and small models wait on launches.
speed --cases training-16 inference-1 training-256 inference-256 inference-16
speed "${small[@]}" --cases training-128 inference-1
speed --cases training-16 training-256 --models {"$swin",refined_tiny,winter_vit_tiny}" "{unfused,fused}
speed --dtypes bfloat16 --cases training-256 inference-256
[[ $device == cuda* ]] || exit $status

# Compiling in turn would take too long. Three at a time, the models fill torch's cache, from which the timed run loads.
compiled() {
    local jobs=()
    for model in "$swin" refined_tiny winter_vit_tiny; do
        speed "$@" --models "$model" --rounds 2 >/dev/null &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job" || status=1; done
    speed "$@" --models "$swin" refined_tiny winter_vit_tiny
}
tests compiled
speed "${small[@]}" --modes reduce-overhead --cases training-128
compiled --modes reduce-overhead --cases training-16 inference-1
compiled --modes compiled --cases training-256
exit $status
