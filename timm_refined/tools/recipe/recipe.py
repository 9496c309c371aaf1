"""A recipe with the model and the classes written out. train.py stores them in each checkpoint of the run."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ...recipes import recipes
from ..config import check_takes_photos
from ..files import write_whole
from ..load.source import find_source, loading
from .data import Data, as_it_is, mended
from .mend import note
from .model import model_settings
from .schedule import UPDATES, crops, schedule
from .text import as_text, check_replaceable, train_command


@dataclass(frozen=True)
class Choices:
    """What the user asks of a run. With none of them, a recipe stays as it is."""

    model: str | None = None
    model_kwargs: dict[str, Any] | None = None
    data_dir: Path | None = None
    prepare: Path | None = None
    size: list[int] | None = None
    epochs: int | None = None
    no_flips: bool = False


def _output_settings(out: Path) -> dict[str, Any]:
    """train.py would write over the checkpoints of an earlier run in the same folder."""
    folder = out.parent / "output" / out.stem
    if any(folder.glob("*.pth.tar")):
        raise ValueError(f"{folder} holds the checkpoints of an earlier run; give --out another name")
    return {"output": str(folder.parent.absolute()), "experiment": folder.name}


def _find_data(name: str, recipe: dict[str, Any], data_dir: Path, prepare: Path | None, out: Path | None) -> Data:
    if name in UPDATES or prepare:
        beside_out = out.with_name(f"{out.stem}-photos") if out else None
        data = mended(data_dir, prepare or beside_out, always_copy=bool(prepare))
    else:
        data = as_it_is(data_dir)
    if "class_map" in recipe and data.settings()["num_classes"] != recipe["num_classes"]:
        raise ValueError(f"{name} is for {recipe['num_classes']} classes; give a folder of just those")
    if name not in UPDATES and data.counts[0] < recipe["batch_size"]:
        note("the photos do not fill a batch of %d. For your own, use scratch or finetune", recipe["batch_size"])
    return data


def _summary(run: dict[str, Any], data: Data | None, command: str, out: Path | None) -> list[str]:
    height, width = run["input_size"][1:] if run["input_size"] else (run["img_size"], run["img_size"])
    start = "from scratch" if not run.get("pretrained") else f"from {run.get('pretrained_path', 'pretrained weights')}"
    flips = "on; --no-flips is for classes that mirror each other" if run.get("hflip", True) else "off"
    lines = [f"model: {run['model']}, {start}, at {height}x{width} px"]
    if data:
        lines.append(
            "photos: {:,} to train on and {:,} to score, in {:,} classes".format(*data.counts, run["num_classes"])
        )
    lines.append(f"length: {run['epochs']} epochs with {run['warmup_epochs']} of warm-up, batch {run['batch_size']}")
    smallest_crop = run.get("scale", [0.08])[0]
    lines.append(f"crops: {smallest_crop:.0%} of a photo or more" if smallest_crop < 1 else "crops: off")
    lines += [f"flips: {flips}", f"train: {command}"]
    if data and out and "experiment" in run:
        best = out.parent / "output" / out.stem / "model_best.pth.tar"
        imports = shlex.split(command)[2:4] if len(run["device_modules"]) > 1 else []
        words = ["timm-refined", "evaluate", str(data.folder / data.splits[1]), "--model", str(best), *imports]
        lines.append(f"then: {shlex.join(words)}")
    return lines


def _complete_run(name: str, out: Path | None, choices: Choices) -> tuple[str, Data | None, list[str]]:
    recipe = yaml.safe_load(recipes()[name])
    is_for_own_photos = name in UPDATES
    source = find_source(choices.model or recipe["model"])
    size = (choices.size[0], choices.size[1]) if choices.size else None
    with loading(source):
        settings, input_cfg = model_settings(source, recipe, choices.model_kwargs or {}, size)
    if is_for_own_photos or choices.data_dir:
        check_takes_photos(input_cfg)
    if is_for_own_photos and out:
        settings |= _output_settings(out)
    data = _find_data(name, recipe, choices.data_dir, choices.prepare, out) if choices.data_dir else None
    settings |= schedule(name, recipe, data.counts[0] if data else None, choices.epochs)
    settings |= crops(name, recipe | settings, *input_cfg["input_size"][1:])
    if choices.no_flips:
        settings["hflip"] = 0.0
    if data:
        settings |= data.settings()

    command = train_command(str(out or "THIS_FILE"), settings["device_modules"])
    if not data:
        command += " --data-dir PHOTOS" if "num_classes" in recipe else " --data-dir PHOTOS --num-classes N"
    return as_text(name, recipes()[name], settings, command), data, _summary(recipe | settings, data, command, out)


def write_recipe(name: str, out: Path | None, choices: Choices) -> tuple[str, list[str]]:
    """Write the YAML of a recipe to `out`, and any copy of the photos. Returns it, and what was chosen in words."""
    if choices.prepare and not choices.data_dir:
        raise ValueError("--prepare needs --data-dir")
    text, data = recipes()[name], None
    summary: list[str] = []
    if choices != Choices():
        is_a_file = out and (out.is_file() or not out.exists())  # and no pipe or device, beside which nothing goes
        text, data, summary = _complete_run(name, out if is_a_file else None, choices)
    if out:
        check_replaceable(out, text)
    if data:
        data.write()
    if out:
        write_whole(out, text.encode())
    return text, summary
