"""A recipe with the model and the classes written out. train.py stores them in each checkpoint of the run."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ...recipes import recipes
from ...tools.config import as_notes, check_takes_photos
from ...tools.files import write_whole
from ...tools.load.spec import ModelSpec
from ...tools.notes import note
from ...tools.photos.folders import in_timms_order, read_splits
from ...tools.photos.listing import digests_in
from ...tools.photos.record import RECORD, Record, inherited_record, read_record_file, run_of
from ...tools.runs import check_not_in_use, checkpoints, write_run_record
from .choices import IMAGENET, KINDS, Choices, Kind
from .copy import Copy, check_place, write_copy
from .data import Data, as_it_is, listed_classes
from .hold_out import choose_photos
from .model import choose_model
from .schedule import crops, schedule
from .summary import summary, train_command
from .text import as_text, check_replaceable


def _output_settings(out: Path) -> dict[str, Any]:
    """A fixed folder, in which a stopped run finds its checkpoint."""
    folder = out.parent / "output" / out.stem
    check_not_in_use(folder)
    if checkpoints(folder):
        raise ValueError(f"{folder} holds the checkpoints of an earlier run; give --out another name")
    return {"output": folder.parent.as_posix(), "experiment": out.stem}


def _find_data(
    kind: Kind, recipe: dict[str, Any], spec: ModelSpec, choices: Choices, copy: Path
) -> tuple[Data | None, Record]:
    """The photos, and the record that the run inherits."""
    if not choices.data_dir:
        return None, Record()
    cfg = spec.preprocessing | {"notes": as_notes(spec.notes | {"transparency": "ignored"})}
    check_takes_photos(cfg)
    splits = read_splits(choices.data_dir)
    if not kind.is_for_own_photos and not choices.prepare:
        return as_it_is(splits, listed_classes(choices.class_map) if choices.class_map else None), Record()
    check_place(copy, [splits.root] if choices.prepare else [split.folder for split in splits.present])
    classes = in_timms_order(splits.train.classes)
    record = inherited_record(choices.model or recipe["model"], spec, classes) if recipe.get("pretrained") else Record()
    photos = choose_photos(splits, record, cfg, choices.device)
    counts = len(photos.training), len(photos.validation)
    run = recipe | schedule(kind, recipe, counts[0], choices.epochs)
    return Data(splits, classes, counts, Copy(copy, photos, cfg | {"scale": run.get("scale")})), record


def _class_settings(name: str, recipe: dict[str, Any], classes: list[str]) -> dict[str, Any]:
    if "class_map" in recipe and len(classes) != recipe["num_classes"]:
        raise ValueError(f"{name} is for {recipe['num_classes']} classes; name just those with --class-map FILE")
    return {"num_classes": len(classes), "class_map": {name: index for index, name in enumerate(classes)}}


def _write_records(run: dict[str, Any], trained_on: Record, inherited: Record) -> None:
    """This run's, for a plain train.py. That of another run that is yet to train on the same copy may now be untrue."""
    for file in Path(run["output"]).glob(f"*/{RECORD}"):
        with suppress(ValueError):  # a damaged one is refused where it is read
            record, stated = read_record_file(file)
            is_outdated = stated.get("data folder") == run_of(run)["data folder"] and not trained_on <= record
            if is_outdated and not checkpoints(file.parent):
                file.unlink()
    write_run_record(run, trained_on | inherited)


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
    copy = choices.prepare or (file.with_name(f"{file.stem}-photos") if file else Path(f"{name}-photos"))
    data, inherited = _find_data(kind, recipe, spec, choices, copy)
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
    if data and data.copy:
        entries = write_copy(data.copy, data.splits)
        if file:
            _write_records(run, digests_in(entries, "train"), inherited)
    if out:
        write_whole(out, text.encode())
    return text, summary(run, data, command)
