"""Writing files whole or not at all."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError


def check_writable(folder: Path) -> None:
    """Refuse a folder that could not be made or written to, before long work is done for it."""
    folder = folder.resolve()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise OSError(f"{existing} is no folder that you may write to")


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A temporary folder in `folder`, from which `os.replace` can move finished files into place."""
    temporary = folder / f".timm-refined-{secrets.token_hex(4)}"
    try:
        temporary.mkdir(parents=True)  # on Windows, what is made in a folder of `mkdtemp` stays closed to other users
        yield temporary
    except (OSError, SafetensorError) as error:
        raise OSError(f"cannot write to {folder}: {getattr(error, 'strerror', None) or error}") from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def write_whole(path: Path, data: bytes) -> None:
    """A full disk or an interrupt leaves an earlier file as it was."""
    if path.exists() and not path.is_file():  # a pipe or a device is written to, not replaced; a folder raises
        path.write_bytes(data)
        return
    path = path.resolve()  # so that a link stays one
    with staging(path.parent) as temporary:
        (temporary / path.name).write_bytes(data)
        if path.exists():
            (temporary / path.name).chmod(path.stat().st_mode)
        os.replace(temporary / path.name, path)


def with_checksum(text: str, comment: str) -> str:
    """With a last line, from the template `comment`, by which we later know that nobody has edited the text."""
    return text + comment.format(hashlib.sha256(text.encode()).hexdigest()[:8])


def is_unedited(data: bytes, comment: str) -> bool:
    text = data.decode(errors="replace")
    return text == with_checksum(text.rpartition(comment.partition("{}")[0])[0], comment)
