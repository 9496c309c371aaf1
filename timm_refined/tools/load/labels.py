"""Class names: those that the user gives, those of a config, and ImageNet's."""

import hashlib
import pickle
import tarfile
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from timm.data import ImageNetInfo, create_dataset, infer_imagenet_subset
from timm.data.readers.class_map import load_class_map
from timm.utils import natural_key
from torch import Tensor

from ..config import Config
from ..notes import note
from ..outputs import has_class_names
from ..photos.folders import class_name
from .options import Options
from .spec import Format, ModelSpec

TORCHVISION_FOLDERS = ("torch/image_folder", "torch/folder")  # values of train.py's --dataset
# Digests of the heads of the Swins that our tags convert. A model that has one of them gives ImageNet's classes.
_IMAGENET_HEADS = ("7609c72b3acbb36d", "3640b9e0c71dc6cd", "a8a00a39fe8ab0db")


def imagenet_labels(subset: str = "imagenet-1k") -> Config:
    info = ImageNetInfo(subset)
    return {"label_names": info.label_names(), "label_descriptions": info.label_descriptions(as_dict=True)}


def inherited_labels(spec: ModelSpec, model: Any) -> Config:
    """ImageNet's names, for timm's own weights and for the heads that our tags inherit. No config states them."""
    repository = spec.origin.get("hf_hub_id", "")
    # Anyone's folder may bear the tag that it was fine-tuned from.
    is_timms = spec.format is Format.NAME or (spec.format is Format.TIMM_FOLDER and repository.startswith("timm/"))
    subset = infer_imagenet_subset(model)
    if is_timms and spec.origin.get("tag") and subset:
        return imagenet_labels(subset)
    head = getattr(model.get_classifier(), "weight", None)
    digest = hashlib.sha256(head.detach().numpy().tobytes()).hexdigest() if isinstance(head, Tensor) else ""
    return imagenet_labels() if digest[:16] in _IMAGENET_HEADS else {}


def named(names: list[str]) -> Config:
    """Labels for a config. Folders that are named by WordNet ids get ImageNet's descriptions too."""
    descriptions = imagenet_labels()["label_descriptions"]
    if all(name in descriptions for name in names):
        return {"label_names": names, "label_descriptions": {name: descriptions[name] for name in names}}
    return {"label_names": names, "label_descriptions": None}


def read_class_map(path: Path) -> dict[Any, Any]:
    try:
        if path.suffix.lower() != ".txt":
            return load_class_map(str(path))
        lines = [line.strip() for line in path.read_text(encoding="utf-8").split("\n")]
    except (AssertionError, OSError, ValueError, EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"cannot read the class map {path}, a UTF-8 .txt or a .pkl file: {error}") from error
    if lines[0].startswith("\ufeff"):
        raise ValueError(
            f"the class map {path} starts with a byte order mark, which makes train.py skip its first class. "
            "Save it as UTF-8 without the mark, and train again if the run used this file"
        )
    for name, count in Counter(lines).items():
        if name and count > 1:
            raise ValueError(f"the class map {path} has {name!r} {count} times")
    return {name: index for index, name in enumerate(lines) if name}


def names_in_class_map(index_of: dict[Any, Any], num_classes: int) -> list[str]:
    """A class into which the map merges several folders has all their names. One that it leaves out has a number."""
    names_of = defaultdict(list)
    for name, index in index_of.items():
        if not isinstance(index, int) or index < 0:
            raise ValueError(f"a class map must map names to indices, but this one maps {name!r} to {index!r}")
        names_of[index].append(str(name))
    length = max(names_of, default=-1) + 1
    if not 0 < length <= num_classes:
        raise ValueError(f"the class map has {length} entries, but the model has {num_classes} classes")
    if len(names_of) < num_classes:
        message = "the class map names %d of the model's %d classes; the others are numbers"
        note(message, len(names_of), num_classes)
    return [" + ".join(names_of.get(index, [str(index)])) for index in range(num_classes)]


def _names_in_folder(data_dir: Path, dataset: str, split: str) -> list[str]:
    """In the order of the reader that the run used."""
    if not data_dir.exists():
        raise ValueError(f"there is no {data_dir}")
    if "/" in dataset and dataset not in TORCHVISION_FOLDERS:
        raise ValueError(f"folders do not show the order of the classes in {dataset}; give --class-map")
    try:
        photos = create_dataset(dataset, str(data_dir), split)
    except (RuntimeError, tarfile.TarError) as error:
        raise ValueError(f"{data_dir} cannot be read: {error}") from error
    if dataset in TORCHVISION_FOLDERS:
        return photos.classes
    index_of = getattr(photos.reader, "class_to_idx", None) or photos.reader.class_name_to_idx
    return sorted(index_of, key=index_of.get)


def _from_folders(data_dir: Path, own: Config, run: dict[str, Any]) -> list[str]:
    """Folders name the classes of a model that has no names. They never change a model's own names or their order."""
    dataset = str(run.get("dataset") or "").lower()
    names = _names_in_folder(data_dir, dataset, run.get("train_split", "train"))
    if has_class_names(own):
        if missing := set(map(class_name, own["label_names"])) - set(map(class_name, names)):
            raise ValueError(f"{data_dir} lacks the model's class {min(missing)}; leave out --data-dir")
        return own["label_names"]
    if dataset in TORCHVISION_FOLDERS:  # which takes no class map, and sorts by characters
        return names
    if run.get("class_map"):
        raise ValueError("its classes have the order of a class map, not of folders; give --class-map, not --data-dir")
    for first, second in pairwise(names):
        if natural_key(first) == natural_key(second):
            raise ValueError(f"timm numbers the folders {first} and {second} by chance; give the run's --class-map")
    return names


def choose_labels(options: Options, own: Config, num_classes: int, run_args: dict[str, Any]) -> Config:
    """Those that the user gives, or else the source's `own`."""
    if options.class_map:
        names = names_in_class_map(read_class_map(Path(options.class_map)), num_classes)
    elif options.data_dir:
        names = _from_folders(Path(options.data_dir), own, run_args)
    elif options.labels is not None:
        names = [str(name) for name in options.labels]
    else:
        return own
    if len(names) != num_classes:
        raise ValueError(f"{options.data_dir or 'labels'} has {len(names)} classes, but the model has {num_classes}")
    return own if names == own.get("label_names") else named(names)
