"""The output folder of a run: its checkpoints, its record, and the locks that `train` holds while it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .photos.record import Record, output_folder, run_of, write_record

LOCKS = ".train*.lock"


def checkpoints(folder: Path) -> list[Path]:
    """The oldest first. train.py writes each under a name that ends in tmp, which a failed save leaves behind."""
    paths = [path for path in folder.glob("*.pth.tar") if path.name not in ("tmp.pth.tar", "recovery_tmp.pth.tar")]
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns)


@contextmanager
def holding(lock: Path) -> Iterator[None]:
    """The system lets go of it when the process ends, however that happens."""
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise ValueError(f"a run that uses {lock.parent} is under way; wait for its end, or stop it") from None
    with held:
        yield


def check_not_in_use(folder: Path) -> None:
    for lock in folder.glob(LOCKS):
        with holding(lock):
            pass


def write_run_record(args: dict[str, Any], record: Record) -> None:
    """For a run with these arguments of train.py, if it trains on the `train` folder of its copy."""
    write_record(output_folder(args), record, run_of(args | {"dataset": "", "train_split": "train"}))
