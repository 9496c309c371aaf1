"""One run of timm's unchanged train.py."""

import csv
import subprocess
import sys
from pathlib import Path


def train(train_py: Path, out: Path, name: str, parameters: int, flags: list[object]) -> list[float]:
    """Train into out/name unless that run has finished, and return the top-1 of each validation."""
    log, summary = out / f"{name}.log", out / name / "summary.csv"
    if not (log.exists() and "--result" in log.read_text()):
        summary.unlink(missing_ok=True)
        command = [sys.executable, train_py, "--output", out, "--experiment", name, *flags]
        with log.open("w") as file:
            subprocess.run(list(map(str, command)), stdout=file, stderr=file, check=True)
    assert f"param count:{parameters}\n" in log.read_text(), f"{name} did not train the model that it names"
    return [float(row["eval_top1"]) for row in csv.DictReader(summary.read_text().splitlines())]
