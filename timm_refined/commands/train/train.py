"""Starting timm's train.py on a run: on this machine's device, with its photos as they were, and over no model."""

import argparse
import math
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import yaml
from timm.models import get_pretrained_cfg_value, list_pretrained
from timm.optim import muon

from ...tools.device import choose_device, has_bfloat16
from ...tools.notes import note
from ...tools.photos.listing import Entry, read_list
from ...tools.scripts import find_script
from ...tools.shell import shell_line, train_words
from .output import guarding, latest_checkpoint

_TEXTS = "device amp_dtype model_dtype model num_classes data_dir output experiment"
_STARTS = "pretrained_path initial_checkpoint resume kd_model_name"


def _read_run(config: Path) -> dict[str, Any]:
    try:
        run = yaml.safe_load(config.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{config} is no YAML file: {' '.join(str(error).split())}") from error
    if not isinstance(run, dict):
        raise ValueError(f"{config} is no config of train.py; write one with `timm-refined recipe`")
    return {str(key): value for key, value in run.items()}


def _arguments(run: dict[str, Any], flags: list[str]) -> dict[str, Any]:
    """The run as train.py will read it, for the flags that matter here. A flag wins over the file."""
    parser = argparse.ArgumentParser("timm-refined train", add_help=False)
    for key in f"{_TEXTS} {_STARTS}".split():
        parser.add_argument(f"--{key.replace('_', '-')}")
    parser.add_argument("--amp", action="store_true")
    parser.add_argument("--pretrained", action="store_true")
    parser.add_argument("--epochs", type=int, default=300)
    parser.add_argument("-b", "--batch-size", type=int, default=128)
    parser.add_argument("--grad-accum-steps", type=int, default=1)
    return vars(parser.parse_known_args(flags, argparse.Namespace(**run))[0])


def _machine_flags(args: dict[str, Any], device: torch.device) -> list[str]:
    flags = ["--device", str(device)]
    if device.type == "mps":  # the prefetcher's copies can be corrupt there: pytorch/pytorch#139550
        flags.append("--no-prefetcher")
    if args["amp"] or args["model_dtype"]:
        return flags
    if args["amp_dtype"] or has_bfloat16(device):
        return [*flags, "--amp", "--amp-dtype", args["amp_dtype"] or "bfloat16"]
    return [*flags, "--amp"] if device.type == "cuda" else flags


def _say_device_and_precision(args: dict[str, Any], is_our_choice: bool) -> None:
    mixed = f"mixed precision with {args['amp_dtype'] or 'float16'}"
    advice = "; add --model-dtype float32 for float32, as you should if the loss becomes NaN" if is_our_choice else ""
    note("training on %s, in %s%s", args["device"], mixed if args["amp"] else args["model_dtype"] or "float32", advice)


def _recovery_flags(run: dict[str, Any], args: dict[str, Any], entries: list[Entry]) -> list[str]:
    """A recovery stands for a whole epoch, so its interval must follow the user's batch."""
    photos = sum(entry.copy.startswith("train/") for entry in entries)
    if not photos or run.get("recovery_interval") != photos // run.get("batch_size", 128):  # or it is the user's
        return []
    batches = math.ceil(photos / int(os.environ.get("WORLD_SIZE", 1))) // max(1, args["batch_size"])
    updates = math.ceil(batches / max(1, args["grad_accum_steps"]))
    return [] if updates == run["recovery_interval"] else ["--recovery-interval", str(updates)]


def _how_to_go_on(config: Path, flags: list[str], args: dict[str, Any]) -> str:
    if not args["experiment"]:
        return "To go on, add --resume with the run's last.pth.tar."
    if latest := latest_checkpoint(args):
        parser = argparse.ArgumentParser(add_help=False)
        parser.add_argument("--resume")
        flags = [*parser.parse_known_args(flags)[1], "--resume", str(latest)]
    words = train_words(str(args["model"]), int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    return f"To go on:\n{shell_line([*words, config, *flags])}"


@contextmanager
def _noticing_ctrl_c() -> Iterator[None]:
    """train.py swallows Ctrl-C, and ends as if it had finished."""
    pressed = []

    def interrupt(*_: object) -> None:
        pressed.append(True)
        raise KeyboardInterrupt

    before = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, before if before == signal.SIG_IGN else interrupt)  # a background job ignores it
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if pressed:
            raise KeyboardInterrupt


@contextmanager
def train_command(config: Path, flags: list[str]) -> Iterator[list[str]]:
    """The script and its arguments, to be run within this context."""
    run = _read_run(config)
    args = _arguments(run, flags)
    has_no_head = args["model"] in list_pretrained() and not get_pretrained_cfg_value(args["model"], "num_classes")
    if has_no_head and args["num_classes"] is None:
        raise ValueError(f"{args['model']} has no head of its own, so add --num-classes N")
    device, is_first_process = choose_device(args["device"]), os.environ.get("RANK", "0") == "0"
    entries = read_list(Path(args["data_dir"])) if args["data_dir"] else []
    if entries and not args["experiment"]:  # train.py would choose a folder, where we could not put the record
        flags = [*flags, "--experiment", f"{time.strftime('%Y%m%d-%H%M%S')}-{config.stem}"]
    added = _machine_flags(args, device)
    args = _arguments(run, [*added, *flags])
    with ExitStack() as stack:
        if is_first_process and args["experiment"]:
            stack.enter_context(guarding(config, run, args, entries))
        script, given = find_script("train.py"), config
        if is_first_process:
            _say_device_and_precision(args, is_our_choice="--amp" in added)
        if device.type == "mps" and run.get("channels_last"):  # pytorch/pytorch#175189. No flag unsets a switch.
            given = Path(stack.enter_context(tempfile.TemporaryDirectory()), "run.yaml")
            given.write_text(yaml.safe_dump(run | {"channels_last": False}), encoding="ascii")
        if not has_bfloat16(device):  # Muon would take up to 40 times as long, and train.py has no key for this
            in_float32 = partial(muon.zeropower_via_newtonschulz, dtype=torch.float32)
            stack.enter_context(patch.object(muon, "zeropower_via_newtonschulz", in_float32))
        try:
            with _noticing_ctrl_c():
                yield [str(script), "-c", str(given), *added, *_recovery_flags(run, args, entries), *flags]
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_how_to_go_on(config, flags, args) if is_first_process else "") from None
