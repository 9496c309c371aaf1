"""What a user means by the name of a model, and what that name stands for before any weights are read."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import timm
from huggingface_hub import ModelCard, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from timm.models import PretrainedCfg, parse_model_name

from ...weights.read import WeightsError, hub_file

_WEIGHTS = (".safetensors", ".pth", ".pt", ".bin", ".tar", ".ckpt")
UNFINISHED = "timm_refined_unfinished"  # a key of the config of a folder while its files are being replaced
_CHECKPOINTS = ("model_best.pth.tar", "last.pth.tar", "checkpoint-*.pth.tar")


class ModelSource(NamedTuple):
    kind: str  # "hf-hub", "local-dir", "file", "onnx", or "name" for timm's registry
    location: str

    @property
    def has_config(self) -> bool:
        return self.kind in ("hf-hub", "local-dir")

    @property
    def weights_cfg(self) -> PretrainedCfg:
        """A config that points to its weights."""
        if self.kind == "hf-hub":
            return PretrainedCfg(hf_hub_id=self.location, architecture="Swin")
        return PretrainedCfg(file=self.location, source=self.kind if self.has_config else None)

    def file(self, name: str) -> Path:
        return Path(self.location, name) if self.kind == "local-dir" else hub_file(self.location, name)

    def __str__(self) -> str:
        """As `timm.create_model` takes it."""
        return f"{self.kind}:{self.location}" if self.has_config else self.location


def _model_in(folder: Path) -> str:
    """What the user should give in place of another file of this folder."""
    if (folder / "config.json").exists():
        return f"the model folder, {folder}"
    for pattern in _CHECKPOINTS:
        for path in folder.glob(pattern):
            return f"a checkpoint, such as {path}"
    return "a model folder or a checkpoint"


def _folder(path: Path) -> ModelSource:
    if not (path / "config.json").exists():
        raise ValueError(f"there is no {path / 'config.json'}; give {_model_in(path)}")
    return ModelSource("local-dir", str(path))


def find_source(name: str | Path) -> ModelSource:
    text, path = str(name), Path(name)
    if re.match(r"(?i)(hf[-_]hub|local-dir):", text):
        kind, location = parse_model_name(text)
        return _folder(Path(location)) if kind == "local-dir" else ModelSource("hf-hub", location)
    if isinstance(name, str) and (name in timm.list_models() or name in timm.list_pretrained()):
        if not path.exists():
            return ModelSource("name", name)
        tag = getattr(timm.get_pretrained_cfg(name), "tag", None)
        for_the_model = f"write {name}.{tag}" if tag and "." not in name else "run from another folder"
        raise ValueError(
            f"{name} is both a timm model and a path here. For the path, write ./{name}; for the model, {for_the_model}"
        )
    if path.is_dir():
        return _folder(path)
    if path.is_file() and path.suffix in (".json", ".yaml", ".csv", ".md"):
        raise ValueError(f"{path} holds no weights; give {_model_in(path.parent)}")
    if path.suffix.lower() == ".onnx":
        return ModelSource("onnx", text)
    return ModelSource("file" if path.exists() or path.suffix in _WEIGHTS else "name", text)


@contextmanager
def loading(model: object) -> Iterator[None]:
    """Name the model in an error of the input. Any other error passes."""
    try:
        yield
    except (ValueError, OSError) as error:
        if not isinstance(model, str | Path):
            raise
        raise ValueError(f"cannot load the model {model}: {error}") from error


@contextmanager
def handing_on(failure: str) -> Iterator[None]:
    """Around a call that hands on values from a file or a flag unchecked. A wrong one can raise any kind of error."""
    try:
        yield
    except (ValueError, OSError, WeightsError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise ValueError(f"{failure} ({cause}). --debug shows the traceback") from error


def read_json(source: ModelSource, name: str = "config.json") -> dict[str, Any]:
    """A file of a folder or a Hub repository, without its nulls. It is empty if there is none."""
    try:
        values = json.loads(source.file(name).read_bytes())
        return {key: value for key, value in values.items() if value is not None}
    except LocalEntryNotFoundError as error:
        repo, _, revision = source.location.partition("@")
        if try_to_load_from_cache(repo, name, revision=revision or None) is None:  # or it knows that there is none
            raise WeightsError(f"Cannot reach the Hub for the {name} of {source.location}: {error}") from error
        return {}
    except (FileNotFoundError, EntryNotFoundError):
        return {}
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{name} of {source.location} is not a JSON object: {error}") from error


def license_of(source: ModelSource, config: dict[str, Any]) -> str | None:
    """The card's, which people edit, or else the config's."""
    with suppress(Exception):  # a card may be missing, out of reach or anything but YAML
        if license := ModelCard(source.file("README.md").read_text(encoding="utf-8-sig")).data.get("license"):
            return license
    return config.get("pretrained_cfg", config).get("license")
