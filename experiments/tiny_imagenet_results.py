"""The results file of the Tiny ImageNet experiment, and the statistics on it."""

import csv
import math
from collections import defaultdict
from pathlib import Path
from statistics import mean, median, variance
from typing import NamedTuple

import torch


class Run(NamedTuple):
    row: str
    seed: int
    data: str  # the counts of classes and photos, and a digest of the photos
    recipe: str  # the epochs, the augmentation, and a digest of all settings that the rows share
    budget: int  # the epochs of the experiment, which the control exceeds
    rate: float
    parameters: int
    gmacs: float
    hardware: str
    step_over_swin: float  # the time of a training step, over that of Swin's
    train_loss: float  # of the last epoch
    top1: list[float]  # after each epoch


Rows = dict[str, list[Run]]


def read_runs(path: Path) -> list[Run]:
    if not path.exists():
        return []
    kinds = Run.__annotations__ | {"top1": lambda text: [float(value) for value in text.split()]}
    lines = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
    try:
        return [Run(*(kind(line[key]) for key, kind in kinds.items())) for line in lines if any(line.values())]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise SystemExit(f"{path}, line {lines.line_num}: expected {','.join(Run._fields)} ({error!r})") from error


def append_run(path: Path, run: Run) -> None:
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        if file.tell() == 0:
            writer.writerow(Run._fields)
        elif not path.read_bytes().endswith(b"\n"):  # an editor may have dropped the last line's end
            file.write("\n")
        writer.writerow([*run[:-1], " ".join(f"{score:.2f}" for score in run.top1)])


def experiments(runs: list[Run]) -> dict[tuple[str, str], Rows]:
    """The runs that may be compared, which share their data and recipe, and within those the seeds of each row."""
    grouped = defaultdict(dict)
    for run in runs:
        rows = grouped[run.data, run.recipe]
        first = rows.get(run.row, [run])[0]
        same_model = (first.rate, first.parameters) == (run.rate, run.parameters)
        name = run.row if same_model else f"{run.row} ({run.parameters:,} parameters, rate {run.rate:g})"
        rows.setdefault(name, []).append(run)
    return dict(grouped)


def finals(seeds: list[Run]) -> list[float]:
    """The top-1 after the last epoch, by seed."""
    return [run.top1[-1] for run in sorted(seeds)]


def mean_curve(seeds: list[Run]) -> list[float]:
    return [mean(scores) for scores in zip(*(run.top1 for run in seeds), strict=True)]


def time_over_swin(seeds: list[Run], epochs: int) -> float:
    """The time of so many epochs, over that of Swin's whole run."""
    return median(run.step_over_swin for run in seeds) * epochs / seeds[0].budget


def two_sided_p(t: float, freedom: int) -> float:
    """The chance of a Student's t at least this far from zero."""
    values = torch.linspace(0, min(abs(t), 1000), 100_001, dtype=torch.float64)
    density = torch.distributions.StudentT(freedom).log_prob(values).exp()
    return max(0.0, 1 - 2 * torch.trapezoid(density, values).item())


class Comparison(NamedTuple):
    gain: float
    standard_error: float | None = None  # None where a side has one seed, and no test is made
    p: float | None = None


def compare(rows: Rows, row: str, against: str) -> Comparison:
    """A t-test on two rows' means. Two or three seeds say little of their spread, so all rows pool theirs."""
    scores, others = finals(rows[row]), finals(rows[against])
    gain = mean(scores) - mean(others)
    if min(len(scores), len(others)) < 2:
        return Comparison(gain)
    repeated = [finals(seeds) for seeds in rows.values() if len(seeds) > 1]
    freedom = sum(len(values) - 1 for values in repeated)
    pooled = sum((len(values) - 1) * variance(values) for values in repeated) / freedom
    if pooled == 0:  # the seeds did not differ, so there is no spread to test against
        return Comparison(gain)
    error = math.sqrt(pooled * (1 / len(scores) + 1 / len(others)))
    return Comparison(gain, error, two_sided_p(gain / error, freedom))
