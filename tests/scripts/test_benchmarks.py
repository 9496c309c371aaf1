import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from helpers import SWIN, as_flags, image_folders, succeeded

pytestmark = pytest.mark.slow
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SMALL = as_flags({"embed_dim": 16, "depths": (2,), "num_heads": (2,), "window_size": 4})
RATIO = r"\d+\.\d\d \(\d+\.\d\d-\d+\.\d\d\)"


def test_engines_take_turns_with_pytorch_in_inference(script, table):
    flags = ["--modes", "eager", "onnxruntime", "--cases", "inference-2", "training-2", "--sizes", 16, "--rounds", 2]
    rows = table(script("speed"), *flags, "--models", SWIN, "refined_tiny", *SMALL)
    rows = [row for row in rows if row[0] != "Case"]
    assert [row[:2] for row in rows] == [
        ["inference-2", "eager float32"],
        ["inference-2", "onnxruntime float32"],
        ["training-2", "eager float32"],
    ]
    assert all(re.fullmatch(RATIO, row[-1]) for row in rows)


def test_fit_against_a_forward_pass_and_at_scale(script, table, small_folder, tmp_path):
    photos = image_folders(tmp_path, "ab") / "train"
    rows = table(script("fit"), photos, "--models", f"local-dir:{small_folder}", "--rows", 300, "--rounds", 2)
    assert [row[:2] for row in rows[1:3]] == [["300", "2"], ["300", "100"]]
    assert float(rows[-1][-1]) > float(rows[-1][-2]) > 0


def test_peak_memory_and_the_compiled_mode_of_the_gpu_run(monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")  # compiling would take minutes
    flags = ["--models", "resnet", "--modes", "reduce-overhead", "--sizes", "32", "--cases", "training-2", "--memory"]
    result = subprocess.run([sys.executable, BENCHMARKS / "speed.py", *flags], capture_output=True, text=True)
    assert re.search(r"reduce-overhead float32 \| 32 \| \d+\.\d ms \|\n.* \| [1-9]\d* MB \|", succeeded(result).stdout)


def test_gpu_sh_on_a_cpu_runs_every_case_that_is_not_compiled(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    argv = [BENCHMARKS / "gpu.sh", "cpu", "--sizes", "8", "--rounds", "2", *SMALL]
    printed = succeeded(subprocess.run(argv, capture_output=True, text=True)).stdout
    assert "| resnet | winter_vit_conv_nano |" in printed
    assert len(re.findall(rf"^\| \w+-\d+ \| eager b?float16 .* {RATIO} \|$", printed, re.MULTILINE)) == 11


def test_gpu_sh_shows_every_failure_and_fails(tmp_path, monkeypatch):
    """With a stand-in for Python, so that the compiled cases and their warm-ups are reached too."""
    (tmp_path / "python").write_text('#!/bin/sh\ncase "$*" in *"--rounds 2") echo no warm-up >&2; exit 1;; esac\n')
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    result = subprocess.run([BENCHMARKS / "gpu.sh"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("no warm-up"), result.stderr.count("Failed")) == (1, 6, 6)


def test_gpu_sh_says_at_once_that_timm_is_too_old(tmp_path, monkeypatch):
    (tmp_path / "timm.py").write_text("__version__ = '1.0.9'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    result = subprocess.run([BENCHMARKS / "gpu.sh"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "This needs timm 1.0.32 or later, not 1.0.9.\n")


def test_steps_take_turns_and_a_ratio_is_the_median_of_the_rounds(script):
    timing, calls = script("measure"), []
    times = timing.seconds({name: lambda name=name: calls.append(name) for name in "abc"}, 3)
    assert ("".join(calls[9:]), [len(each) for each in times.values()]) == ("abcbcacab", [3, 3, 3])
    assert timing.ratio([2, 30, 8], [1, 10, 2]) == [2.5, 3, 3.5]


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would run the whole benchmark")
def test_gpu_sh_says_that_it_needs_a_gpu(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    result = subprocess.run([BENCHMARKS / "gpu.sh"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "This needs a CUDA GPU.")
