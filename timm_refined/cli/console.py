"""How the commands talk to a person: one line for each note, warning and fault."""

import logging
import sys
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm


def printable(text: str) -> str:
    """File and class names may hold control characters, or bytes that are not text."""
    text = "".join(ascii(char)[1:-1] if unicodedata.category(char) == "Cc" else char for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(kind: str, message: object) -> None:
    lines = map(printable, str(message).split("\n"))
    tqdm.write(f"timm-refined: {kind}: " + "\n".join(lines), file=sys.stderr)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say("note", record.getMessage())


@contextmanager
def plain_messages() -> Iterator[None]:
    logger, notes = logging.getLogger("timm_refined"), _Notes()
    logger.addHandler(notes)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            yield
    finally:
        logger.removeHandler(notes)
