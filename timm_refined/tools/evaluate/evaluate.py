"""Scoring a model on a folder that has a folder of photos for each class."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from ..classifier import Classifier
from ..config import Config
from ..files import check_writable
from ..load import Options
from ..load.labels import imagenet_labels
from ..outputs import class_names, has_class_names
from ..photos import ClassFolders, class_name, read_class_folders, some
from ..plotting import figure_class, save_figure
from .figure import draw_evaluation
from .scores import Evaluation, Outcome, score


def _indices_by_name(names: Iterable[Iterable[str]]) -> dict[str, set[int]]:
    """From the names that each class goes by."""
    indices = defaultdict(set)
    for index, its_names in enumerate(names):
        for name in its_names:
            indices[class_name(str(name))].add(index)
    return indices


def _match(folders: ClassFolders, cfg: Config) -> tuple[dict[str, int], list[str]]:
    """The model's class for each folder, and why the other folders have none."""
    by_name = _indices_by_name([name] for name in cfg.get("label_names") or class_names(cfg))
    # A class also goes by its description, and by the name of each folder that a class map merged into it.
    by_other_name = _indices_by_name([shown, *shown.split(" + ")] for shown in class_names(cfg))
    descriptions = imagenet_labels()["label_descriptions"]  # an export holds only these of ImageNet's classes
    matched, unknown = {}, []
    for name in folders.classes:
        found = by_name.get(name) or by_other_name.get(descriptions.get(name, name), set())
        if len(found) == 1:
            (matched[name],) = found
        else:
            unknown.append(name)
    if not has_class_names(cfg) and (not matched or any(map(str.isdecimal, unknown))):
        raise ValueError("the model's classes are numbers; name them with --class-map FILE or --data-dir PHOTOS")
    if not matched:
        raise ValueError(f"none of {some(unknown)} is a class of the model, which has {some(class_names(cfg))}")
    skipped = [
        f"{folders.folder / name}: no single class of the model has this name (photos: {len(folders.classes[name])})"
        for name in unknown
    ]
    return matched, skipped


def _note_repeats(outcomes: list[Outcome]) -> None:
    first_with_digest: dict[bytes, str] = {}
    repeats = []
    for outcome in outcomes:
        digest = hashlib.sha256(Path(outcome.path).read_bytes()).digest()
        if first_with_digest.setdefault(digest, outcome.path) != outcome.path:
            repeats.append(outcome.path)
    if repeats:
        logging.getLogger("timm_refined").warning("these repeat another photo, and count again: %s", some(repeats))


def _check_plot(plot: Path, folder: Path) -> None:
    formats = figure_class()().canvas.get_supported_filetypes()
    if plot.suffix[1:].lower() not in formats:
        raise ValueError(f"the picture must end in .png, .jpg, .pdf or .svg, unlike {plot}")
    if plot.resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"{plot} would lie among the photos; choose another place")
    check_writable(plot.parent)


def evaluate(
    folder: str | Path,
    model: str | Path | nn.Module,
    *,
    plot: str | Path | None = None,
    device: str | None = None,
    **options: Any,
) -> Evaluation:
    """Score a model on photos. What cannot be scored is logged as a warning, and listed in the result's `skipped`.

    Args:
        folder: It has a folder of photos for each class, named as the model names that class.
        model: A timm name, a model folder, a checkpoint of train.py, an exported file, or a timm model.
        plot: A picture to write, with the confusion matrix and the worst mistakes.
        device: Where the model runs. The default is a GPU where there is one.
        options: What the source does not say, such as `labels`, `mean` and `std`. See `tools.load.Options`.
    """
    folders = read_class_folders(Path(folder))
    if not folders.classes:
        example = f", unlike {folders.misplaced[0]}" if folders.misplaced else ""
        raise ValueError(f"the photos must lie directly in the folder of their class, {Path(folder, 'CLASS')}{example}")
    if plot:
        _check_plot(Path(plot), Path(folder))
    classifier = Classifier(model, device, Options(**options))
    if classifier.activation != "softmax":
        raise ValueError("the model may give a photo several labels or none, but a folder gives it exactly one")

    index_of, skipped = _match(folders, classifier.model.pretrained_cfg)
    skipped += [f"{path}: it does not lie directly in the folder of a class" for path in folders.misplaced]
    skipped += [f"{path}: it holds files, but no photos" for path in folders.without_photos]
    labels = {str(path): index for name, index in index_of.items() for path in folders.classes[name]}
    outcomes = []
    for path, logits in classifier.logits(list(labels), lambda error: skipped.append(str(error))):
        predicted = int(logits.argmax())
        outcomes.append(Outcome(path, labels[path], predicted, logits.softmax(0)[predicted].item()))
    for fault in skipped:
        logging.getLogger("timm_refined").warning("not scored: %s", fault)
    if folders.files.others:
        logging.getLogger("timm_refined").warning("passed over as no photos: %s", some(folders.files.others))
    if not outcomes:
        raise ValueError(f"no photo in {folder} could be scored")
    _note_repeats(outcomes)

    evaluation = score(outcomes, classifier.names, skipped)
    if plot:
        save_figure(draw_evaluation(evaluation), Path(plot))
    return evaluation
