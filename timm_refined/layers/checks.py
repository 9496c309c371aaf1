"""Checks of constructor arguments. train.py passes on as text whatever `--model-kwargs` cannot read as Python."""

import warnings
from collections.abc import Callable
from numbers import Integral

from torch import nn

Builder = Callable[..., nn.Module]  # a class or a function that makes a layer


def check_switches(**switches: object) -> None:
    for name, value in switches.items():
        if value not in (True, False):
            raise TypeError(f"{name} must be True or False, not {value!r}.")


def check_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number from 1 up, not {value!r}.")
    return int(value)


def check_layer(name: str, layer: object, default: object, used: bool = True) -> None:
    if not callable(layer):
        raise TypeError(f"{name} must be a class or a function, not {layer!r}. Use timm_refined.register_variant.")
    if layer is not default and not used:
        warnings.warn(f"{name} is left out, because its part is switched off.", stacklevel=2)
