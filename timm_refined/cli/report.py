"""An evaluation as text that fits on a screen, however many classes and mistakes there are."""

from typing import Any

from ..tools.scoring.scores import Evaluation

_CLASS = "  {accuracy:6.1%} of {photos:<5,} {label}"
_CONFIDENCE = "  {accuracy:6.1%} of {photos:<5,} answers with a probability of {probability:.0%} or more"
_CONFUSION = "  {photos:6,}  {label}, taken for {predicted}"
_MISTAKE = "  {probability:6.1%}  {path}: {label}, taken for {predicted}"


def _section(title: str, rows: list[dict[str, Any]], template: str, limit: int) -> list[str]:
    lines = [template.format(**row) for row in rows[:limit]]
    if len(rows) > limit:
        lines.append(f"  and {len(rows) - limit:,} more, which --json lists")
    return ["", title, *lines] if lines else []


def _headline(evaluation: Evaluation) -> list[str]:
    if not evaluation.interval:
        return [evaluation.method]
    interval = "{:.1%} to {:.1%}".format(*evaluation.interval)
    lines = [f"Accuracy: {evaluation.accuracy:.1%} of {evaluation.photos:,} photos (95% interval: {interval})"]
    lines.append(f"Always answering the commonest class would get {evaluation.majority:.1%}.")
    lines.append(evaluation.method)
    covered = len(evaluation.classes)
    if covered < evaluation.model_classes:
        lines.append(f"The photos cover {covered:,} of the model's {evaluation.model_classes:,} classes.")
    if evaluation.skipped:
        lines.append(f"Folders and photos that were not scored: {len(evaluation.skipped):,}")
    return lines


def evaluation_lines(evaluation: Evaluation) -> list[str]:
    worst_first = sorted(evaluation.classes, key=lambda each: each["accuracy"])
    confident = [each for each in evaluation.by_confidence if each["photos"]]
    return [
        *_headline(evaluation),
        *_section("Classes, the worst first", worst_first, _CLASS, 15),
        *_section("Accuracy by confidence", confident, _CONFIDENCE, 4),
        *_section("Most confused", evaluation.confusions, _CONFUSION, 5),
        *_section("Wrong photos, the most confident first", evaluation.mistakes, _MISTAKE, 10),
    ]
