"""The tables and the figure of the Tiny ImageNet experiment, from its CSV file.

python experiments/tiny_imagenet_report.py experiments/tiny_imagenet.csv docs/images/tiny_imagenet.png
"""

import sys
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

from common import make_parser, markdown
from tiny_imagenet_results import (
    Comparison,
    Rows,
    Run,
    compare,
    experiments,
    finals,
    mean_curve,
    read_runs,
    time_over_swin,
)

CONTROL = "Swin for the same time"
MAIN = [
    "Swin",
    "Refined",
    "WINter-ViT",
    "WINter-ViT with the convolution",
    "Swin with the convolution",
    "Swin V2",
    "ConvNeXt",
]


def in_order(rows: Rows) -> Rows:
    return {row: rows[row] for row in [*MAIN, *sorted(rows)] if row in rows}


def gain_cells(comparison: Comparison) -> list[str]:
    if comparison.p is None:
        return [f"{comparison.gain:+.1f}", "no test"]
    p = "< 0.001" if comparison.p < 0.001 else f"{comparison.p:.3f}"
    return [f"{comparison.gain:+.1f} ± {comparison.standard_error:.1f}", p]


def table(rows: Rows, against: str = "Swin") -> str:
    header = ["Model", "Parameters", "Time", "Top-1 by seed", "Mean"]
    lines = []
    for row, seeds in in_order(rows).items():
        run, scores = seeds[0], finals(seeds)
        cells = [row, f"{run.parameters:,}", f"{time_over_swin(seeds, len(run.top1)):.2f}"]
        cells += [", ".join(f"{score:.1f}" for score in scores), f"{mean(scores):.1f}"]
        if against in rows:
            cells += ["", ""] if row == against else gain_cells(compare(rows, row, against))
        lines.append(cells)
    return markdown(header + ([f"Gain over {against}", "p"] if against in rows else []), lines)


def trials(runs: list[Run]) -> str:
    """Only listed: the user compares those that differ in one thing."""
    ordered = sorted(runs, key=lambda run: (run.data, run.row, run.recipe, run.rate, run.seed))
    lines = [[run.row, f"{run.rate:g}", run.recipe, run.data, f"{run.top1[-1]:.1f}"] for run in ordered]
    return markdown(["Trial", "Rate", "Recipe", "Data", "Top-1 on the held-out photos"], lines)


def plot(titled: dict[str, Rows]) -> Figure:
    """The mean of the seeds by epoch, in a panel for each experiment. The ablations would crowd it."""
    figure = Figure(figsize=(6 * len(titled), 4), layout="constrained")
    for axes, (title, rows) in zip(figure.subplots(1, len(titled), squeeze=False)[0], titled.items(), strict=True):
        for row, seeds in in_order(rows).items():
            if row in MAIN or " " not in row:  # a user's model has no space in its name
                colour = f"C{MAIN.index(row)}" if row in MAIN else "black"
                axes.plot(range(1, len(seeds[0].top1) + 1), mean_curve(seeds), color=colour, label=row)
        axes.set(xlabel="Epoch", ylabel="Top-1 (%)", title=title.replace(". ", ".\n"))
        axes.legend(frameon=False, fontsize="small")
    return figure


def is_trial(run: Run) -> bool:
    return run.row.startswith("Trial ")


def report(runs: list[Run], picture: Path, against: str = "Swin") -> None:
    """Print a table for each experiment, and draw their curves."""
    if tried := [run for run in runs if is_trial(run)]:
        print(trials(tried))
    grouped = experiments([run for run in runs if not is_trial(run)])
    titled = {f"Data: {data}. Recipe: {recipe}.": rows for (data, recipe), rows in grouped.items()}
    for title, rows in titled.items():
        print(f"{title}\n\n{table(rows, against)}")
    if titled:
        plot(titled).savefig(picture, dpi=90)


def main() -> None:
    args = make_parser(__doc__, "results", "picture").parse_args()
    report(read_runs(args.results) or sys.exit(f"{args.results} holds no run"), args.picture)


if __name__ == "__main__":
    main()
