"""Where the commands run a model, and in which precision."""

import os
from typing import Any

import torch


def parse_device(name: str | torch.device) -> torch.device:
    try:
        return torch.device(name)
    except RuntimeError as error:
        raise ValueError(f"{name!r} is not a device, such as cpu, cuda, cuda:1 or mps") from error


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or else a GPU where there is one."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = probed = parse_device(name)
    if (
        device == torch.device("cuda") and "LOCAL_RANK" in os.environ
    ):  # or all of torchrun's would occupy the first card
        probed = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    try:
        torch.ones(1, device=probed).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # each backend has its own way to be missing
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ValueError(f"cannot run on {device}: {cause}. Try --device cpu.") from error
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in it. Where it is only imitated, it is far slower than float32."""
    if device.type == "cuda":  # AMD's cards go by that name too, but their numbers mean something else
        return not torch.version.hip and torch.cuda.get_device_capability(device)[0] >= 8
    capabilities: Any = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch does not tell
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def batch_size(device: torch.device) -> int:
    return 8 if device.type == "cpu" else 32
