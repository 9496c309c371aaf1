"""A model folder, which timm opens through `local-dir:` and `hf-hub:`, and how one replaces another."""

import itertools
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import infer_imagenet_subset
from timm.models import get_model_args, is_model, save_for_hf

from ...models.build import default_geometry
from ...models.refined import RefinedTransformer
from ...models.variants import VARIANTS
from ...weights.calibrate import smooth_noise
from ...weights.read import WeightsError
from ..files import check_writable, is_unedited, staging
from ..load.source import UNFINISHED, ModelSource, find_source, license_of, read_json
from ..notes import note
from ..outputs import PROBLEM_TYPES, activation, class_names, has_class_names
from ..photos.record import RECORD, UNKNOWN, Record, write_record
from .card import CHECKSUM

CARD, CONFIG, WEIGHTS, ADAPTER = "README.md", "config.json", "model.safetensors", "adapter.safetensors"
MODEL_FILES = (CARD, CONFIG, WEIGHTS, ADAPTER)  # all that is uploaded


def model_arguments(model: Any) -> dict[str, Any]:
    """The constructor arguments to record, but for the number of classes, which a config has at its top."""
    arguments = {}
    name = model.pretrained_cfg["architecture"]
    if name in VARIANTS:  # no shape would show it if its module came to set these
        arguments = default_geometry(name) | ({"cluster_size": None} if isinstance(model, RefinedTransformer) else {})
    arguments |= get_model_args(model)
    del arguments["num_classes"]
    return arguments


def check_named(model: Any) -> None:
    name = model.pretrained_cfg["architecture"]
    if not is_model(name):
        raise ValueError(f"a folder cannot record the layers of {name}; name it with timm_refined.register_variant")


def _earlier_config(folder: Path) -> dict[str, Any]:
    with suppress(ValueError):  # a damaged model has nothing to hand on
        return read_json(ModelSource("local-dir", str(folder)))
    return {}


def check_output_dir(out: Path, overwrite: bool, model: object = None) -> None:
    """Refuse `out` before any work is done for it. `model` is what the new one will be made from."""
    check_writable(out)
    source = find_source(model).location if isinstance(model, str | Path) else None
    if source and Path(source).exists():
        read = {path.resolve() for path in (Path(source), Path(source, WEIGHTS))}
        if read & {out.resolve(), (out / WEIGHTS).resolve()}:
            raise ValueError(f"{out} holds the source, {source}; choose another folder")
    if UNFINISHED in _earlier_config(out):
        return
    present = [name for name in MODEL_FILES if (out / name).exists()]
    is_a_model = (out / CONFIG).is_file() and (out / WEIGHTS).is_file()
    if not is_a_model and present not in ([], [CARD]):
        raise ValueError(f"{out} holds a {present[-1]} that belongs to no model; choose another folder")
    if present and not overwrite:
        raise ValueError(f"{out} holds a {present[-1]} already; choose another folder, or pass --overwrite")


def inherit_from_earlier_model(model: Any, folder: Path, name: str | None = None) -> None:
    """Keep the licence of the model that is about to be replaced, and do not trade its class names for numbers."""
    cfg, earlier, name = model.pretrained_cfg, _earlier_config(folder), name or str(folder)
    if has_class_names(earlier) and model.num_classes and not cfg.get("label_names"):
        raise ValueError(f"the model in {name} has class names, but not the new one; give --class-map or --data-dir")
    license = license_of(ModelSource("local-dir", str(folder)), earlier)
    if license and not cfg.get("license"):
        cfg["license"] = license
        message = "keeping the licence of %s, %s; --license sets another"
        note(message, name, license)


def _write_config(model: Any, folder: Path) -> None:
    """Correct the config that timm has written."""
    cfg = model.pretrained_cfg
    config = json.loads((folder / CONFIG).read_text(encoding="utf-8"))
    config["model_args"] = model_arguments(model)
    for key in ("label_names", "label_descriptions"):  # transformers reads them at the top level only
        if config["pretrained_cfg"].pop(key, None):
            config[key] = cfg[key]
    if "label_names" not in config and infer_imagenet_subset(model):  # or other tools would take them for ImageNet's
        config["label_names"] = class_names(cfg)
    if model.num_classes and activation(cfg) != "softmax":  # for the pipeline of transformers
        config["problem_type"] = PROBLEM_TYPES[activation(cfg)]
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


@torch.no_grad()
def _check_reloads(model: Any, folder: Path) -> None:
    """A config records how a model was built, and not what was changed in it afterwards."""
    advice = "Build it with timm.create_model, and give layers of your own a name with timm_refined.register_variant"
    try:
        reloaded = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    except WeightsError as error:
        raise ValueError(f"the saved model would not open. {advice}. {error}") from error
    channels, height, width = model.pretrained_cfg["input_size"]
    image = smooth_noise(1, channels, (height, width)).double()  # in float32, rounding moves tokens between clusters
    same = torch.allclose(reloaded.double()(image), model.double()(image), atol=1e-6)
    model.float()
    if not same:
        raise ValueError(f"the saved model would give other outputs. {advice}")


def _keep_edited_card(out: Path) -> None:
    if (out / CARD).exists() and not is_unedited((out / CARD).read_bytes(), CHECKSUM):
        names = (f"README.old{number or ''}.md" for number in itertools.count())
        kept = next(out / name for name in names if not (out / name).exists())
        (out / CARD).rename(kept)
        note("the earlier card is kept as %s", kept)


def _mark_unfinished(model: Any, staged: Path, out: Path) -> None:
    """Files are replaced one by one. Until the last, the folder has a config that opens as no model.

    That holds what a second try must not lose.
    """
    cfg = model.pretrained_cfg
    config = {UNFINISHED: True, "label_names": cfg.get("label_names"), "license": cfg.get("license")}
    (staged / UNFINISHED).write_text(json.dumps(config), encoding="utf-8")
    os.replace(staged / UNFINISHED, out / CONFIG)


def write_folder(model: Any, out: Path, card: str, record: Record, adapter: bytes | None = None) -> None:
    """Write a loaded model into `out`, which is never replaced itself: it may be a mount point, or hold other files."""
    with staging(out) as new:
        save_for_hf(model.to(memory_format=torch.contiguous_format), str(new), safe_serialization=True)
        _write_config(model, new)
        shutil.copymode(new / CONFIG, new / WEIGHTS)  # safetensors leaves it readable by its owner alone
        _check_reloads(model, new)
        (new / CARD).write_bytes(card.encode())
        if adapter:
            (new / ADAPTER).write_bytes(adapter)
        if record != {UNKNOWN}:
            write_record(new, record)
        _mark_unfinished(model, new, out)
        _keep_edited_card(out)
        for name in (CARD, WEIGHTS, ADAPTER, RECORD):
            if (new / name).exists():
                os.replace(new / name, out / name)
            else:  # the earlier model's
                (out / name).unlink(missing_ok=True)
        os.replace(new / CONFIG, out / CONFIG)
