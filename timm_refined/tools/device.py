"""Where the commands run a model."""

import torch


def parse_device(name: str | torch.device) -> torch.device:
    try:
        return torch.device(name)
    except RuntimeError as error:
        raise ValueError(f"{name!r} is not a device, such as cpu, cuda, cuda:1 or mps") from error


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or else a GPU where there is one."""
    if name is None and torch.cuda.is_available():
        name = "cuda"
    elif name is None and torch.backends.mps.is_available():
        name = "mps"
    device = parse_device(name or "cpu")
    try:
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # each backend has its own way to be missing
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ValueError(f"cannot run on {device}: {cause}. Try --device cpu.") from error
    return device
