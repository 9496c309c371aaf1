"""What `train` does for a run's output folder: it guards the checkpoints, and records the photos."""

import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ...tools.load import Options, read_spec
from ...tools.notes import note
from ...tools.photos.listing import Entry, check_copy, check_originals, digests_in
from ...tools.photos.record import (
    RECORD,
    UNKNOWN,
    Record,
    inherited_record,
    output_folder,
    read_record,
    read_record_file,
    resumes_itself,
    starting_weights,
)
from ...tools.runs import checkpoints, holding, write_run_record
from ...weights.read import WeightsError


def latest_checkpoint(args: dict[str, Any]) -> Path | None:
    """The one to go on from. train.py would take a recovery of the last epoch for the end, and never validate it."""
    too_late = f"recovery-{int(args['epochs']) - 1}-*"
    usable = [path for path in checkpoints(output_folder(args)) if not path.match(too_late)]
    resumable = [path for path in usable if path.name.startswith(("last", "recovery"))] or usable
    return resumable[-1] if resumable else None


def _check_nothing_is_lost(args: dict[str, Any]) -> None:
    latest = latest_checkpoint(args)
    if latest and not resumes_itself(args):
        raise ValueError(
            f"{latest.parent} holds the checkpoints of an earlier run; "
            f"add --resume {latest} to go on, or --experiment NAME for another folder"
        )
    if args["resume"] and args["resume"] != "auto" and not Path(args["resume"]).is_file():
        advice = f"write --resume {latest}" if latest else "leave out --resume"
        raise ValueError(f"there is no {args['resume']}; {advice}")


def _delete_recoveries(folder: Path) -> None:
    """Those that a validated checkpoint has overtaken."""
    saved = checkpoints(folder)
    last = folder / "last.pth.tar"
    for path in saved[: saved.index(last)] if last in saved else []:
        if path.name.startswith("recovery-"):
            path.unlink()


def _inherited(start: str, classes: list[str]) -> Record:
    try:
        spec = read_spec(start, Options())
    except (ValueError, WeightsError):  # such as bare weights, which only train.py has a model for
        spec = None
    return inherited_record(start, spec, classes)


def _photos_without_a_list(config: Path, run: dict[str, Any], output: Path) -> Record:
    """What was planned for the run, which nothing confirms. Release 0.5.0 kept that beside the config."""
    record = read_record_file(output / RECORD)[0] if (output / RECORD).exists() else Record()
    lock = config.parent / f"{run.get('experiment')}-photos.lock"
    with suppress(OSError, ValueError, KeyError, TypeError):
        record |= Record(json.loads(lock.read_bytes())["trained_on"])
    return record | {UNKNOWN}


def _keep_record(config: Path, run: dict[str, Any], args: dict[str, Any], entries: list[Entry]) -> None:
    """Record the photos of the copy and those of each model that the run learns from, as this start of it has them."""
    record = digests_in(entries, "train") if entries else _photos_without_a_list(config, run, output_folder(args))
    held_out = [digests_in([entry], "validation") for entry in entries]
    classes = list({entry.copy.split("/")[1] for entry in entries if entry.copy})
    own = [latest_checkpoint(args)] if resumes_itself(args) else []
    for start in map(str, [*starting_weights(args), *filter(None, own)]):
        seen = _inherited(start, classes) if entries else read_record(start)
        if count := sum(bool(digests & seen) for digests in held_out):
            note("%s has trained on %d of the run's held-out photos, so the scores will be too high", start, count)
        record |= seen
    if record != {UNKNOWN}:
        write_run_record(args, record)


@contextmanager
def guarding(config: Path, run: dict[str, Any], args: dict[str, Any], entries: list[Entry]) -> Iterator[None]:
    """Keep other commands from the run's folder and its copy, check both, and record the photos."""
    with ExitStack() as locks:
        locks.enter_context(holding(output_folder(args) / ".train.lock"))
        _check_nothing_is_lost(args)
        if entries:
            copy = Path(args["data_dir"])
            with suppress(OSError):  # a copy that cannot be written to cannot be replaced either
                lock = copy / f".train-{secrets.token_hex(4)}.lock"  # its own, since several runs may read one copy
                locks.callback(lock.unlink, missing_ok=True)
                locks.enter_context(holding(lock))
        listed = [entry for entry in entries if entry.folder]  # which a copy of release 0.5.0 has not
        if listed:
            check_copy(copy, listed)
        if listed and not resumes_itself(args):  # a stopped run needs only its copy
            check_originals(listed)
        _keep_record(config, run, args, listed)
        yield
        if entries:
            _delete_recoveries(output_folder(args))
