"""What the tools tell the user along the way. The command prints each note as one line."""

import logging
from collections.abc import Sequence

note = logging.getLogger("timm_refined").warning


def some(items: Sequence[object]) -> str:
    """For a message."""
    return ", ".join(map(str, items[:10])) + (f" and {len(items) - 10:,} more" if len(items) > 10 else "")
