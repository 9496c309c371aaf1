import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from helpers import as_flags, succeeded

pytestmark = pytest.mark.slow
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SMALL = as_flags({"embed_dim": 16, "depths": (2,), "num_heads": (2,), "window_size": 4})
RATIO = r"\d+\.\d\d \(\d+\.\d\d-\d+\.\d\d\)"


def test_speed():
    flags = ["--devices", "cpu", "--dtypes", "float32", "--modes", "eager", "--sizes", "32", "--cases", "training-2"]
    argv = [sys.executable, BENCHMARKS / "speed.py", *flags, "--rounds", "2", *SMALL]
    row = succeeded(subprocess.run(argv, capture_output=True, text=True)).stdout.splitlines()[-1]
    assert re.fullmatch(
        rf"\| cpu float32 eager \| 32 \| training-2 \| \d+\.\d ms, [1-9]\d* MB (\| {RATIO}, \d+ MB ){{4}}\|", row
    )


def test_the_settings_of_the_gpu_run_work_on_a_cpu(script, table, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")  # compiling would take minutes
    flags = ["--devices", "cpu", "--dtypes", "float16", "--modes", "eager", "reduce-overhead", "--sizes", 32]
    flags += ["--models", "refined_tiny unfused", "refined_tiny fused", "--cases", "training-2", "--rounds", 2]
    _, *rows = table(script("speed"), *flags, "--no-memory", *SMALL)
    assert [row[0] for row in rows] == ["cpu float16 eager", "cpu float16 reduce-overhead"]
    assert all(re.fullmatch(RATIO, row[-1]) for row in rows)


def test_gpu_sh_says_at_once_that_timm_is_too_old(tmp_path, monkeypatch):
    (tmp_path / "timm.py").write_text("__version__ = '1.0.9'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    result = subprocess.run([BENCHMARKS / "gpu.sh"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "This needs timm 1.0.32 or later, not 1.0.9.\n")


def test_engines(script, table, tmp_path):
    flags = ["--engines", "onnxruntime", "--cases", "inference-2", "training-2", "--size", 16, "--rounds", 2]
    _, *rows = table(script("engines"), tmp_path, *flags, "--no-memory", *SMALL)
    assert [row[:2] for row in rows] == [
        ["inference-2", "eager"],
        ["inference-2", "onnxruntime"],
        ["training-2", "eager"],
    ]
    assert rows[0][3] == "1.00 (1.00-1.00)"
    assert all(re.fullmatch(RATIO, cell) for row in rows for cell in row[3:6])


def test_steps_take_turns_and_a_ratio_is_the_median_of_the_rounds(script):
    timing, calls = script("timing"), []
    times = timing.seconds({name: lambda name=name: calls.append(name) for name in "abc"}, 3)
    assert ("".join(calls[9:]), [len(each) for each in times.values()]) == ("abcbcacab", [3, 3, 3])
    assert timing.ratio([2, 30, 8], [1, 10, 2]) == "3.00 (2.50-3.50)"


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would run the whole benchmark")
def test_gpu_sh_says_that_it_needs_a_gpu(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    result = subprocess.run([BENCHMARKS / "gpu.sh"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "This needs a CUDA GPU.")
