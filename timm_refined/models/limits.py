"""Limits far past any real model, so that a slip in a config or a flag is refused before it fills the memory."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

MAX_SIDE = 8192
MAX_PARAMETERS = 10**10  # Swin-L has 2 * 10**8
_LIMITS = {
    "img_size": MAX_SIDE,
    "in_chans": 4096,
    "num_classes": 10**7,
    "patch_size": 256,
    "window_size": 64,
    "embed_dim": 16_384,
    "depths": 256,
    "num_heads": 1024,
    "head_dim": 1024,
    "mlp_ratio": 64,
    "hlsa_summaries": 4096,
}


def _numbers(value: Any) -> list[Any]:
    """An argument is one number, or has one or a pair for each stage."""
    if isinstance(value, list | tuple):
        return [number for item in value for number in _numbers(item)]
    return [value] if isinstance(value, Real) else []


def check_limits(arguments: Mapping[str, Any]) -> None:
    """Refuse constructor arguments that are past a limit."""
    for name, limit in _LIMITS.items():
        if any(number > limit for number in _numbers(arguments.get(name))):
            raise ValueError(f"{name} is {arguments[name]}, but the limit is {limit:,}.")
    width = max(_numbers(arguments.get("embed_dim")), default=1)
    parameters = 0
    for depth in _numbers(arguments.get("depths")):
        parameters += max(depth, 1) * 12 * width**2  # a block has about so many
        width *= 2
        if parameters > MAX_PARAMETERS:
            raise ValueError(f"This embed_dim and these depths pass the limit of {MAX_PARAMETERS:,} parameters.")
