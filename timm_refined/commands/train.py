"""Starting timm's train.py on a run: on this machine's device, with its photos as they were, and over no model."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import yaml
from timm.optim import muon

from ..tools.device import choose_device, has_bfloat16
from ..tools.files import check_no_checkpoints
from ..tools.photos.lock import check_lock, lock_path
from ..tools.photos.record import UNKNOWN, read_record, write_record
from ..tools.scripts import find_script

_STARTS = ("pretrained_path", "initial_checkpoint", "resume", "kd_model_name")  # the models that a run learns from


def _read_run(config: Path) -> dict[str, Any]:
    try:
        run = yaml.safe_load(config.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{config} is no YAML file: {' '.join(str(error).split())}") from error
    if not isinstance(run, dict):
        raise ValueError(f"{config} is no config of train.py; write one with `timm-refined recipe`")
    return run


def _settings(run: dict[str, Any], flags: list[str]) -> argparse.Namespace:
    """Those that matter here, as train.py will read them: a flag wins over the file."""
    parser = argparse.ArgumentParser("timm-refined train", add_help=False)
    for key in ("device", "amp_dtype", "model", "model_dtype", "output", "experiment", *_STARTS):
        parser.add_argument(f"--{key.replace('_', '-')}")
    for key in ("amp", "pretrained"):
        parser.add_argument(f"--{key}", action="store_true")
    return parser.parse_known_args(flags, argparse.Namespace(**{str(key): value for key, value in run.items()}))[0]


def _machine_flags(settings: argparse.Namespace, device: torch.device) -> list[str]:
    flags = ["--device", str(device)]
    if device.type == "mps":  # the prefetcher's copies can be corrupt there: pytorch/pytorch#139550
        flags.append("--no-prefetcher")
    if settings.amp or settings.model_dtype:
        return flags
    if settings.amp_dtype or has_bfloat16(device):
        return [*flags, "--amp", "--amp-dtype", settings.amp_dtype or "bfloat16"]
    return [*flags, "--amp"] if device.type == "cuda" else flags


def _keep_record(config: Path, run: dict[str, Any], settings: argparse.Namespace, output: Path) -> None:
    """Check the photos of a run that `recipe` has locked, and put their record where the checkpoints will be."""
    lock = lock_path(config, str(run.get("experiment")))
    if lock.exists():
        record = check_lock(lock)
        for start in filter(None, (getattr(settings, key) for key in _STARTS)):
            record |= read_record(start) - {UNKNOWN}
        write_record(output, record)


@contextmanager
def train_command(config: Path, flags: list[str]) -> Iterator[list[str]]:
    """The script and its arguments, to be run within this context."""
    run = _read_run(config)
    settings = _settings(run, flags)
    device = choose_device(settings.device)
    if settings.experiment:  # or train.py makes a new folder
        output = Path(settings.output or "output/train", str(settings.experiment))
        if not settings.resume:
            advice = f"add --resume {output / 'last.pth.tar'} to go on, or --experiment NAME for another folder"
            check_no_checkpoints(output, advice)
        _keep_record(config, run, settings, output)
    script = find_script("train.py")
    with ExitStack() as stack:
        if device.type == "mps" and run.get("channels_last"):  # pytorch/pytorch#175189. No flag unsets a switch.
            config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "run.yaml")
            config.write_text(yaml.safe_dump(run | {"channels_last": False}), encoding="ascii")
        if not has_bfloat16(device):  # Muon would take up to 40 times as long, and train.py has no key for this
            in_float32 = partial(muon.zeropower_via_newtonschulz, dtype=torch.float32)
            stack.enter_context(patch.object(muon, "zeropower_via_newtonschulz", in_float32))
        yield [str(script), "-c", str(config), *_machine_flags(settings, device), *flags]
