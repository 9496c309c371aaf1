"""A recipe with the model and the classes written out. train.py stores them in each checkpoint of the run."""

from pathlib import Path
from typing import Any

import yaml

from ...recipes import recipes
from ...tools.config import as_notes, check_takes_photos
from ...tools.files import check_no_checkpoints, write_whole
from ...tools.load.spec import ModelSpec
from ...tools.notes import note
from ...tools.photos.checks import inherited_record
from ...tools.photos.folders import read_splits
from ...tools.photos.lock import lock_path, write_lock
from ...tools.photos.record import Record, write_record
from .choices import IMAGENET, KINDS, Choices, Kind
from .copy import write_copy
from .data import Data, as_it_is, listed_classes, prepared
from .hold_out import choose_photos
from .model import choose_model
from .schedule import crops, schedule
from .summary import summary, train_command
from .text import as_text, check_replaceable


def _output_settings(out: Path) -> dict[str, Any]:
    """A fixed folder, in which a stopped run finds its checkpoint."""
    check_no_checkpoints(out.parent / "output" / out.stem, "give --out another name")
    return {"output": (out.parent / "output").as_posix(), "experiment": out.stem}


def _find_data(
    kind: Kind, recipe: dict[str, Any], spec: ModelSpec, choices: Choices, out: Path | None
) -> tuple[Data | None, Record]:
    """The photos, and the record that the run inherits."""
    if not choices.data_dir:
        return None, Record()
    cfg = spec.preprocessing | {"notes": as_notes(spec.notes | {"transparency": "ignored"})}
    check_takes_photos(cfg)
    splits = read_splits(choices.data_dir)
    if not kind.is_for_own_photos and not choices.prepare:
        return as_it_is(splits, listed_classes(choices.class_map) if choices.class_map else None), Record()
    start = choices.model if recipe.get("pretrained") else None
    record = inherited_record(start, spec.labels, list(splits.train.classes)) if start else Record()
    photos = choose_photos(splits, record, cfg)
    run = recipe | schedule(kind, recipe, len(photos.training), choices.epochs)
    return prepared(splits, photos, cfg | {"scale": run.get("scale")}, choices.prepare, out), record


def _class_settings(name: str, recipe: dict[str, Any], classes: list[str]) -> dict[str, Any]:
    if "class_map" in recipe and len(classes) != recipe["num_classes"]:
        raise ValueError(f"{name} is for {recipe['num_classes']} classes; name just those with --class-map FILE")
    return {"num_classes": len(classes), "class_map": {name: index for index, name in enumerate(classes)}}


def _write_photos(data: Data, record: Record, out: Path | None) -> None:
    """The copy, and for a run with a folder of its own the record and the lock."""
    if data.copy:
        record |= write_copy(data.copy)  # a copy that was scaled has other pixels than its original
    if data.photos and out:
        record |= {photo.digest for photo in data.photos.training}
        write_record(out.parent / "output" / out.stem, record)
        write_lock(lock_path(out, out.stem), [data.splits.root, *([data.copy.folder] if data.copy else [])], record)


def write_recipe(name: str, out: Path | None, choices: Choices) -> tuple[str, list[str]]:
    """Write the YAML of a recipe to `out`, and any copy of the photos. Returns it, and what was chosen in words."""
    recipe, kind = yaml.safe_load(recipes()[name]), KINDS.get(name, IMAGENET)
    file = out if out and (out.is_file() or not out.exists()) else None  # nothing goes beside a pipe or a device
    if choices == Choices() and not (file and kind is IMAGENET):
        if out:
            check_replaceable(out, recipes()[name])
            write_whole(out, recipes()[name].encode())
        return recipes()[name], []
    if choices.class_map and (kind.is_for_own_photos or choices.prepare):
        raise ValueError("--class-map is for a benchmark's data set as it is. Here the folders name the classes")
    output = _output_settings(file) if file else {}

    spec, settings = choose_model(kind, recipe, choices)
    data, record = _find_data(kind, recipe, spec, choices, file)
    if data:
        settings |= data.folder_settings() | _class_settings(name, recipe, data.classes)
    elif choices.class_map:
        settings |= _class_settings(name, recipe, listed_classes(choices.class_map))
    settings |= schedule(kind, recipe, data.counts[0] if data else None, choices.epochs)
    settings |= crops(recipe | settings, *spec.size) | output

    run = {key: value for key, value in (recipe | settings).items() if value is not None}
    if data and data.counts[0] < run["batch_size"]:
        note("the photos do not fill a batch of %d. For your own, use scratch or finetune", run["batch_size"])
    command = train_command(kind, run, file)
    text = as_text(name, recipes()[name], settings, command)
    if out:
        check_replaceable(out, text)
    if data:
        _write_photos(data, record, file)
    if out:
        write_whole(out, text.encode())
    return text, summary(run, data, command)
