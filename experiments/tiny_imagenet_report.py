"""The tables and the figure of the Tiny ImageNet experiment, from its CSV file.

python experiments/tiny_imagenet_report.py experiments/tiny_imagenet.csv docs/images/tiny_imagenet.png
"""

import argparse
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure, SubFigure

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
    time_to_reach,
)

CONTROL = "Swin for the same time"
# The rows whose curves are drawn, beside the user's own. The ablations would crowd them.
COLOURS = {
    "Swin": "#555555",
    "Refined": "#0072b2",
    "WINter-ViT": "#d55e00",
    "WINter-ViT with the convolution": "#cc79a7",
    "Swin with the convolution": "#e69f00",
    "Swin V2": "#56b4e9",
    "ConvNeXt": "#009e73",
}


def in_order(rows: Rows) -> Rows:
    first = [row for row in COLOURS if row in rows]
    return {row: rows[row] for row in [*first, *sorted(rows)]}


def markdown(header: list[str], lines: list[list[str]]) -> str:
    text = [f"| {' | '.join(cells)} |" for cells in [header, *lines]]
    return "\n".join([text[0], "|---" * len(header) + "|", *text[1:]])


def gain_cells(comparison: Comparison) -> list[str]:
    if comparison.p is None:
        return [f"{comparison.gain:+.1f}", "no test"]
    p = "< 0.001" if comparison.p < 0.001 else f"{comparison.p:.3f}"
    return [f"{comparison.gain:+.1f} ± {comparison.standard_error:.1f}", p]


def table(rows: Rows, against: str = "Swin") -> str:
    header = ["Model", "Parameters", "GMACs", "Time", "Top-1 by seed", "Mean"]
    if against in rows:
        header += [f"Gain over {against}", "p", f"Time to {against}'s top-1"]
    lines = []
    for row, seeds in in_order(rows).items():
        run, scores = seeds[0], finals(seeds)
        cells = [row, f"{run.parameters:,}", f"{run.gmacs:.4f}", f"{time_over_swin(seeds, len(run.top1)):.2f}"]
        cells += [", ".join(f"{score:.1f}" for score in scores), f"{mean(scores):.1f}"]
        if against in rows:
            time = time_to_reach(seeds, mean(finals(rows[against])))
            cells += ["", ""] if row == against else gain_cells(compare(rows, row, against))
            cells += ["never" if time is None else f"{time:.2f}"]
        lines.append(cells)
    return markdown(header, lines)


def trials(runs: list[Run]) -> str:
    """Only listed: the user compares those that differ in one thing."""
    ordered = sorted(runs, key=lambda run: (run.data, run.row, run.recipe, run.rate, run.seed))
    lines = [[run.row, f"{run.rate:g}", run.recipe, run.data, f"{run.top1[-1]:.1f}"] for run in ordered]
    return markdown(["Trial", "Rate", "Recipe", "Data", "Top-1 on the held-out photos"], lines)


def plot_experiment(band: SubFigure, rows: Rows, against: str) -> None:
    rows = in_order(rows)
    curves, gains = band.subplots(1, 2)
    gains.use_sticky_edges = False  # or a dot at zero is cut in half
    for place, (row, seeds) in enumerate(rows.items()):
        is_users = " " not in row and row not in COLOURS
        colour = COLOURS.get(row, "#000000" if is_users else "#999999")
        if row in COLOURS or is_users:
            curve = mean_curve(seeds)
            curves.plot(range(1, len(curve) + 1), curve, color=colour, label=row)
        differences = [score - mean(finals(rows[against])) for score in finals(seeds)]
        gains.barh(place, mean(differences), 0.6, color=colour, alpha=0.35)
        gains.plot(differences, [place] * len(seeds), "o", color=colour, markersize=5)
    curves.set(xlabel="Epoch", ylabel="Top-1 (%)", ylim=(0, None), title="Mean of the seeds")
    curves.legend(loc="lower right", frameon=False, fontsize="small", labelspacing=0.3)
    gains.axvline(0, color="black", linewidth=0.8)
    gains.set_yticks(range(len(rows)), rows)
    gains.set(xlabel=f"Points of top-1 over the mean of {against}", title="Last epoch: the mean, and a dot a seed")
    gains.invert_yaxis()
    for axes in (curves, gains):
        axes.spines[["top", "right"]].set_visible(False)


def plot(titled: dict[str, Rows], against: str) -> Figure:
    """One band for each experiment, with the longest on top."""
    titles = sorted(titled, key=lambda title: titled[title][against][0].budget, reverse=True)
    figure = Figure(figsize=(12, 4.2 * len(titles)), layout="constrained")
    bands = figure.subfigures(len(titles), squeeze=False)
    for band, title in zip(bands.flat, titles, strict=True):
        band.suptitle(title, fontweight="bold")
        plot_experiment(band, titled[title], against)
    return figure


def is_trial(run: Run) -> bool:
    return run.row.startswith("Trial ")


def report(runs: list[Run], picture: Path, against: str = "Swin") -> None:
    """Print a table for each experiment, and draw those that have the row `against`."""
    tried = [run for run in runs if is_trial(run)]
    if tried:
        print(trials(tried), end="\n\n")
    grouped = experiments([run for run in runs if not is_trial(run)])
    titled = {f"Data: {data}. Recipe: {recipe}.": rows for (data, recipe), rows in grouped.items()}
    for title, rows in titled.items():
        print(f"{title}\n\n{table(rows, against)}\n")
    comparable = {title: rows for title, rows in titled.items() if against in rows}
    if comparable:
        plot(comparable, against).savefig(picture, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--epochs", type=int, help="only the experiments of this length")
    parser.add_argument("--against", default="Swin", metavar="ROW")
    args = parser.parse_args()
    runs = [run for run in read_runs(args.results) if args.epochs in (None, run.budget)]
    if not runs:
        parser.error(f"{args.results} holds no such run")
    report(runs, args.picture, args.against)


if __name__ == "__main__":
    main()
