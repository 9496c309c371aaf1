"""Scoring a model on a folder that has a folder of photos for each class."""

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from timm.data import infer_imagenet_subset
from torch import Tensor, nn

from ..tools.classifier import Classifier
from ..tools.config import Config
from ..tools.load import Options
from ..tools.load.labels import imagenet_labels
from ..tools.notes import note, some
from ..tools.outputs import NOT_FINITE, class_names, has_class_names
from ..tools.photos.checks import in_words
from ..tools.photos.features import PhotoOutputs
from ..tools.photos.folders import TEST, ClassFolders, Splits, class_name, find_split, find_splits, say_what_is_not_read
from ..tools.photos.photo import Photo, in_two_classes, read_labelled, repeats
from ..tools.photos.record import UNKNOWN, Record, read_record
from ..tools.scoring.figure import check_plot, save_plot
from ..tools.scoring.scores import Evaluation, Outcome, score, shared_groups_sentence


def _find_splits(folder: Path) -> tuple[Splits, bool]:
    """Beside `train` alone, `test` stands for the validation folder. Also returns whether it does."""
    splits = find_splits(folder)
    test = None if splits.validation or splits.train.folder == folder else find_split(folder, TEST)
    return splits._replace(validation=test or splits.validation), bool(test)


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
    """The model's class for each class folder, and why the other folders and photos have none."""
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
    skipped += [f"{path}: it does not lie in the folder of a class" for path in folders.misplaced]
    skipped += [f"{path}: it holds files, but no photos" for path in folders.without_photos]
    return matched, skipped


def _answers(classifier: Classifier) -> PhotoOutputs:
    """For each photo, the index of its likeliest class and the probability of that."""

    def run(images: Tensor) -> Tensor:
        probability, index = classifier.logits(images).softmax(1).max(1)
        return torch.stack([index, probability], dim=1)

    return PhotoOutputs(classifier.prepare, run, classifier.batch_size)


def _without_copies_of_validation(photos: list[Photo]) -> list[Photo]:
    """A validation photo is not scored a second time for lying in the training folder too."""
    again = repeats(photos)
    kept = [photo for photo in photos if again.get(photo, photo).is_validation == photo.is_validation]
    if counted := [photo.path for photo in kept if photo in again]:
        note("these repeat another photo, and count again: %s", some(counted))
    return kept


def _method(record: Record, trained_on: list[Photo], scored: list[Photo], shared_groups: list[str]) -> str:
    sentences = [f"Left out {len(trained_on):,} photos that the model trained on."] if trained_on else []
    if UNKNOWN in record:
        sentences.append("The photos that the model saw are not all known, so this score holds only if these are new.")
    else:
        sentences.append("None of the scored files is in the model's record of its training photos.")
        sentences.append("Edited copies and other shots of the same object are not recognised.")
    groups = {photo.group for photo in scored if photo.group}
    if groups:
        sentences.append(f"The interval counts each of the {len(groups):,} subfolders as one group.")
    shared = groups & {*shared_groups, *(photo.group for photo in trained_on)}
    return " ".join([*sentences, shared_groups_sentence(sorted(shared))]).strip()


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
            and `validation` or `test`, which each have those. Photos in the model's record are left out.
        model: A timm name, a model folder, a checkpoint of train.py, an exported file, or a timm model.
        plot: A picture to write, with the confusion matrix and the worst mistakes.
        device: Where the model runs. The default is a GPU where there is one.
        options: What the source does not say, such as `labels`, `mean` and `std`. See `tools.load.Options`.
    """
    (splits, is_test), record = _find_splits(Path(folder)), read_record(model)
    # Only a whole record tells which photos of a training folder were held out, and a test folder needs none of them.
    folders = splits.present[:1] if UNKNOWN in record or is_test else splits.present
    if not folders[0].classes:
        example = f", unlike {folders[0].misplaced[0]}" if folders[0].misplaced else ""
        raise ValueError(f"the photos must lie in the folder of their class, {Path(folder, 'CLASS')}{example}")
    if plot:
        check_plot(Path(plot), splits)
    classifier = Classifier(model, device, Options(**options))
    if classifier.activation != "softmax":
        raise ValueError("the model may give a photo several labels or none, but a folder gives it exactly one")

    _check_numbers_are_known(folders, classifier.model.pretrained_cfg)
    index_of: dict[str, int] = {}
    skipped: list[str] = []
    paths: list[Path] = []
    for split in folders:
        matched, its_skipped = _match(split, classifier.model.pretrained_cfg)
        index_of |= matched
        skipped += its_skipped
        paths += [path for name in matched for path in split.classes[name]]
    say_what_is_not_read(splits.root, folders)

    answers, new, trained_on = _answers(classifier), [], []
    for photo, image in read_labelled(splits, classifier.prepare, lambda error: skipped.append(str(error)), paths):
        if photo.digests & record:
            trained_on.append(photo)
        else:
            new.append(photo)
            answers.add(photo.digest, image)
    doubtful = in_two_classes([photo._replace(label=classifier.names[index_of[photo.label]]) for photo in new])
    scored = _without_copies_of_validation([photo for photo in new if photo.path not in doubtful])
    skipped += in_words(doubtful)

    outcomes = []
    for photo, (index, probability) in zip(scored, answers.of(scored).tolist() if scored else [], strict=True):
        if math.isnan(probability):
            skipped.append(f"{photo.path}: {NOT_FINITE}")
        else:
            group = photo.group or photo.digest
            outcomes.append(Outcome(str(photo.path), index_of[photo.label], int(index), probability, group))
    for fault in skipped:
        note("not scored: %s", fault)
    if trained_on and not new:
        where = " and ".join(str(split.folder) for split in folders)
        raise ValueError(f"the model trained on all {len(trained_on):,} photos in {where}, so a score needs new ones")
    if not outcomes:
        raise ValueError(f"no photo in {folder} could be scored")
    method = _method(record, trained_on, scored, splits.shared_groups())
    if is_test:
        method = f"Scored {folders[0].folder}. {method}"
    evaluation = score(outcomes, classifier.names, skipped, method)
    if plot:
        save_plot(evaluation, Path(plot))
    return evaluation
