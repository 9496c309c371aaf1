"""Reading weights without running code from a file, and saying what went wrong."""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file
from timm.models import PretrainedCfg, clean_state_dict
from torch import Tensor

from .layouts import Weights, to_timm_layout

# In the order in which timm prefers them.
STANDARD_NAMES = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth")
_OTHER_NAMES = ("*.safetensors", "*.pth", "*.pth.tar", "*.bin")
AVERAGED = ("state_dict_ema", "model_ema")
_IN_A_CHECKPOINT = (*AVERAGED, "state_dict", "model")


class WeightsError(RuntimeError):
    """Weights that cannot be had, are damaged, or belong to another model."""


def describe_source(cfg: PretrainedCfg) -> str:
    """The source that timm takes from a config, in words."""
    if cfg.source != "hf-hub" and (cfg.state_dict or cfg.file):
        return "the given state_dict" if cfg.state_dict else str(cfg.file)
    return f"{cfg.hf_hub_id} on the Hugging Face Hub" if cfg.hf_hub_id else str(cfg.url)


def hub_file(hub_id: str, name: str, cache_dir: str | Path | None = None) -> Path:
    """A file of `USER/NAME[@REVISION]`, in the cache."""
    repo, _, revision = hub_id.partition("@")
    return Path(hf_hub_download(repo, name, revision=revision or None, cache_dir=cache_dir))


def weights_file(cfg: PretrainedCfg, cache_dir: str | Path | None = None) -> Path:
    """The file that a config points to, or that its folder or Hub repository holds."""
    if cfg.source == "local-dir":
        for pattern in (*STANDARD_NAMES, *_OTHER_NAMES):
            if files := sorted(Path(str(cfg.file)).glob(pattern)):
                return files[0]
        raise FileNotFoundError("the folder has no file of weights")
    if cfg.file and cfg.source != "hf-hub":
        return Path(cfg.file)
    try:
        return hub_file(str(cfg.hf_hub_id), cfg.hf_hub_filename or "model.safetensors", cache_dir)
    except EntryNotFoundError:
        return hub_file(str(cfg.hf_hub_id), cfg.hf_hub_filename or "pytorch_model.bin", cache_dir)


def _unpickle(path: Path) -> Any:
    if path.suffix == ".safetensors":
        return load_file(path)
    with torch.serialization.safe_globals([argparse.Namespace]):  # train.py saves its arguments as one
        return torch.load(path, map_location="cpu", weights_only=True)


def read_saved(cfg: PretrainedCfg, cache_dir: str | Path | None = None) -> Any:
    """All that the source of a config holds, which may be a training checkpoint."""
    source = describe_source(cfg)
    if cfg.state_dict is not None and not cfg.state_dict:  # timm would quietly turn to the Hub
        raise WeightsError("The given state_dict is empty.")
    if not cfg.has_weights and not cfg.state_dict:
        raise WeightsError(f"{cfg.architecture} has no pretrained weights. Train it with the recipe scratch.")
    if cfg.state_dict and not cfg.source:
        return cfg.state_dict
    if cfg.file and not Path(cfg.file).exists():
        raise WeightsError(f"Cannot read weights from {source}: there is no such file.")
    try:
        if cfg.file or cfg.hf_hub_id:
            return _unpickle(weights_file(cfg, cache_dir))
        return torch.hub.load_state_dict_from_url(str(cfg.url), map_location="cpu", weights_only=True)
    except Exception as error:  # the Hub client, safetensors, zip and pickle share no base class
        cause = str(error) or type(error).__name__
        if "weights_only" in cause:  # torch advises letting the file run code
            cause = "torch's safe loader refuses it"
        if cfg.file:
            raise WeightsError(
                f"Cannot read weights from {source}: it is damaged, or not a checkpoint of plain tensors ({cause})"
            ) from error
        raise WeightsError(
            f"Cannot get the weights for {cfg.architecture} from {source}: {cause}\n"
            "To use a local copy of its model.safetensors, pass pretrained_cfg_overlay={'file': PATH} to "
            "timm.create_model, or --pretrained-path PATH to train.py. "
            "A Hugging Face cache (HF_HOME) copied from a machine that has downloaded it works too."
        ) from error


def weights_in(saved: Any, source: str, filter_fn: Callable[[Weights], Weights] | None = None) -> Weights:
    """The model's tensors, in timm's key layout. `filter_fn` sees them under their own names."""
    if not isinstance(saved, Mapping) or not all(isinstance(key, str) for key in saved):
        raise WeightsError(f"{source} does not hold a model's weights by their names.")
    wrapped = [saved[key] for key in _IN_A_CHECKPOINT if isinstance(saved.get(key), dict)]
    weights = clean_state_dict(wrapped[0] if wrapped else dict(saved))
    weights = filter_fn(weights) if filter_fn else weights
    for key, value in weights.items():
        if not isinstance(value, Tensor):
            raise WeightsError(f"{source} does not hold a model's weights: {key!r} is not a tensor.")
    weights = to_timm_layout({key: value.detach().cpu() for key, value in weights.items()})
    for key, value in weights.items():
        if not value.isfinite().all():
            raise WeightsError(f"The weights in {source} are damaged: {key} holds NaN or infinity.")
    return weights


def read_weights(
    cfg: PretrainedCfg, cache_dir: str | Path | None = None, filter_fn: Callable[[Weights], Weights] | None = None
) -> Weights:
    """The tensors that a config points to."""
    return weights_in(read_saved(cfg, cache_dir), describe_source(cfg), filter_fn)
