"""Scoring a model on a folder that has a folder of photos for each class."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from timm.data import infer_imagenet_subset
from torch import nn

from ..tools.classifier import Classifier
from ..tools.config import Config
from ..tools.images import ImageError
from ..tools.load import Options
from ..tools.load.labels import imagenet_labels
from ..tools.notes import note, some
from ..tools.outputs import class_names, has_class_names
from ..tools.photos.decode import Decoded, read_photos
from ..tools.photos.folders import ClassFolders, class_name, find_splits
from ..tools.photos.record import UNKNOWN, Record, read_record
from ..tools.scoring.figure import check_plot, save_plot
from ..tools.scoring.scores import Evaluation, outcome_of, score


def _indices_by_name(names: Iterable[Iterable[str]]) -> dict[str, set[int]]:
    """From the names that each class goes by."""
    indices = defaultdict(set)
    for index, its_names in enumerate(names):
        for name in its_names:
            indices[class_name(str(name))].add(index)
    return indices


def _check_numbers_are_known(folders: list[ClassFolders], cfg: Config) -> None:
    """train.py numbers folders in order. So only those from 0 on, without a gap, show which output is theirs."""
    labels = cfg.get("label_names")
    # Folders write numbers for the classes that have no names, if those are as many as ImageNet's.
    is_named = labels and (has_class_names(cfg) or (labels[0] == "0" and not infer_imagenet_subset(cfg)))
    numbers = {name for split in folders for name in split.classes if name.isdecimal()}
    from_zero = {str(number) for number in range(min(len(numbers), cfg["num_classes"]))}
    if not is_named and (not numbers or numbers != from_zero):
        raise ValueError("the model's classes are numbers; name them with --class-map FILE or --data-dir PHOTOS")


def _match(folders: ClassFolders, cfg: Config) -> tuple[dict[str, int], list[str]]:
    """The model's class for each photo, and why the other photos have none."""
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
    if not matched:
        raise ValueError(f"none of {some(unknown)} is a class of the model, which has {some(class_names(cfg))}")
    skipped = [
        f"{folders.folder / name}: no single class of the model has this name (photos: {len(folders.classes[name])})"
        for name in unknown
    ]
    skipped += [f"{path}: it does not lie directly in the folder of a class" for path in folders.misplaced]
    skipped += [f"{path}: it holds files, but no photos" for path in folders.without_photos]
    if folders.files.others:
        note("passed over as no photos: %s", some(folders.files.others))
    return {str(path): index for name, index in matched.items() for path in folders.classes[name]}, skipped


def _new_photos(photos: Iterable[Decoded], record: Record, trained_on: list[str]) -> Iterator[Decoded]:
    """Those that are not in the record. The paths of the others are added to `trained_on`."""
    first_with_digest: dict[str, Path] = {}
    repeats = []
    for photo in photos:
        path = Path(photo.path)
        first = first_with_digest.setdefault(photo.digest, path)
        if photo.digest in record:
            trained_on.append(photo.path)
        elif first.parent.parent == path.parent.parent:  # or it is a copy of a validation photo, which was scored
            repeats += [] if first == path else [path]
            yield photo
    if repeats:
        note("these repeat another photo, and count again: %s", some(repeats))


def _method(record: Record, trained_on: int) -> str:
    left_out = f"Left out {trained_on:,} photos that the model trained on."
    if UNKNOWN not in record:
        return left_out if trained_on else "The model trained on none of these photos."
    caveat = "This score holds only for photos that the model has not trained on, and it has no whole record of those."
    return f"{left_out} {caveat}" if trained_on else caveat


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
        folder: It has a folder of photos for each class, named as the model names that class. Or it has `train`
            and `validation`, which each have those. Photos in the model's record of its training are left out.
        model: A timm name, a model folder, a checkpoint of train.py, an exported file, or a timm model.
        plot: A picture to write, with the confusion matrix and the worst mistakes.
        device: Where the model runs. The default is a GPU where there is one.
        options: What the source does not say, such as `labels`, `mean` and `std`. See `tools.load.Options`.
    """
    splits, record = find_splits(Path(folder)), read_record(model)
    # Only a whole record tells which photos of a training folder were held out.
    folders = splits.present[:1] if UNKNOWN in record else splits.present
    if not folders[0].classes:
        example = f", unlike {folders[0].misplaced[0]}" if folders[0].misplaced else ""
        raise ValueError(f"the photos must lie directly in the folder of their class, {Path(folder, 'CLASS')}{example}")
    if plot:
        check_plot(Path(plot), splits)
    classifier = Classifier(model, device, Options(**options))
    if classifier.activation != "softmax":
        raise ValueError("the model may give a photo several labels or none, but a folder gives it exactly one")

    _check_numbers_are_known(folders, classifier.model.pretrained_cfg)
    labels: dict[str, int] = {}
    skipped: list[str] = []
    for split in folders:
        its_labels, its_skipped = _match(split, classifier.model.pretrained_cfg)
        labels |= its_labels
        skipped += its_skipped

    def skip(error: ImageError) -> None:
        skipped.append(str(error))

    trained_on: list[str] = []
    photos = _new_photos(read_photos(list(labels), classifier.prepare, skip, "scoring"), record, trained_on)
    outcomes = [outcome_of(path, labels[path], logits) for path, logits in classifier.logits(photos, skip)]
    for fault in skipped:
        note("not scored: %s", fault)
    if trained_on and not outcomes:
        raise ValueError(f"the model trained on all {len(trained_on):,} photos in {folder}, so a score needs new ones")
    if not outcomes:
        raise ValueError(f"no photo in {folder} could be scored")
    evaluation = score(outcomes, classifier.names, skipped, _method(record, len(trained_on)))
    if plot:
        save_plot(evaluation, Path(plot))
    return evaluation
