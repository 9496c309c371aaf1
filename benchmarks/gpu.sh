#!/usr/bin/env bash
# The GPU tests and the benchmark, with what matters most first. It needs pytest-xdist and no network, and ends within
# ten minutes: a step that is still running after nine and a half is stopped, and the script fails.
set -uo pipefail
cd "$(dirname "$0")/.."
export HF_HUB_OFFLINE=1 PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}

python - <<'END' || exit 1
import re, sys, timm
if [int(number) for number in re.findall(r"\d+", timm.__version__)[:3]] < [1, 0, 32]:
    sys.exit(f"This needs timm 1.0.32 or later, not {timm.__version__}.")
import torch
if not torch.cuda.is_available():
    sys.exit("This needs a CUDA GPU.")
END

status=0
step() {
    timeout --kill-after 10 $((SECONDS < 570 ? 570 - SECONDS : 1)) "$@" || { echo "Failed or out of time: $*" >&2; status=1; }
}
swin=swin_tiny_patch4_window7_224
models=("$swin" refined_tiny winter_vit_tiny winter_vit_conv_tiny)
speed=(python benchmarks/speed.py --devices cuda --sizes 224 --drop-path 0.1 --rounds 30 --no-memory)
tests=(python -m pytest -q -n 4 -m gpu tests/backbone/test_training.py)

step "${tests[@]}" -k "not compiled"

# float16 is what train.py --amp means, and 16 the batch of the finetune recipe. Small batches wait on launches.
eager=("${speed[@]}" --modes eager)
step "${eager[@]}" --dtypes float16 --models "${models[@]}" \
    --cases training-16 inference-1 training-256 inference-256 inference-16
step "${eager[@]}" --dtypes float16 --cases training-16 training-256 --models "$swin unfused" "$swin fused" \
    "refined_tiny unfused" "refined_tiny fused" "winter_vit_tiny unfused" "winter_vit_tiny fused"
step "${eager[@]}" --dtypes bfloat16 --models "${models[@]}" --cases training-256 inference-256

# Compiling in turn would take too long. Side by side, the models fill torch's cache, from which the timed runs load.
compiled=("${speed[@]}" --dtypes float16)
for model in "${models[@]:0:3}"; do
    warm_up=(step "${compiled[@]}" --models "$model" --rounds 2)
    "${warm_up[@]}" --modes reduce-overhead --cases training-16 >/dev/null 2>&1 &
    "${warm_up[@]}" --modes reduce-overhead --cases inference-1 >/dev/null 2>&1 &
    "${warm_up[@]}" --modes compiled --cases training-256 >/dev/null 2>&1 &
done
step "${tests[@]}" -k compiled
wait
step "${compiled[@]}" --models "${models[@]:0:3}" --modes reduce-overhead --cases training-16 inference-1
step "${compiled[@]}" --models "${models[@]:0:3}" --modes compiled --cases training-256
exit $status
