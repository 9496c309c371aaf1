"""From a spec to a model with its weights and its config."""

import copy
from typing import Any

import timm
import torch
from timm.models import get_model_input_config
from torch import nn

from ...models.variants import is_ours
from ...weights.check import check_fit
from ...weights.layouts import has_timms_layout
from ...weights.parts import is_swin
from ..config import as_notes
from .labels import inherited_labels
from .source import handing_on
from .spec import ModelSpec

_OF_THE_NAME = ("architecture", "first_conv", "classifier")


def _model_with_weights(spec: ModelSpec) -> Any:
    if isinstance(spec.weights, nn.Module):  # a copy, since the tools change it
        model: Any = copy.deepcopy(spec.weights).to("cpu", torch.float32)
        model.num_classes = spec.num_classes
        return model
    with handing_on(f"{spec.name} cannot be built as it says"):
        loads: Any = {"pretrained": spec.weights is None, "pretrained_cfg": spec.origin, "checkpoint_path": None}
        model = timm.create_model(spec.name, **spec.arguments | loads)  # whatever a file says of those
        if spec.weights is not None:
            if is_ours(spec.name) or (has_timms_layout(spec.weights) and is_swin(spec.weights)):
                check_fit(spec.weights, model.state_dict(), spec.weights, "it")
            model.load_state_dict(spec.weights)
    return model


def write_config(model: Any, spec: ModelSpec) -> None:
    texts = {"license": spec.license, "description": spec.description}
    model.pretrained_cfg = model.default_cfg = {
        **{key: value for key, value in model.pretrained_cfg.items() if key in _OF_THE_NAME and value},
        **{key: value for key, value in texts.items() if value},
        **spec.preprocessing,
        **(spec.labels or inherited_labels(spec, model)),
        "num_classes": model.num_classes,
        "notes": as_notes(spec.notes),
    }


def build_model(spec: ModelSpec) -> Any:
    """The model of a spec that has passed `override`, in evaluation mode on the CPU."""
    model = _model_with_weights(spec)
    takes = get_model_input_config(model)
    if takes["fixed_input_size"] and spec.size != tuple(takes["input_size"][1:]):
        raise ValueError(f"the size is {spec.size}, but the model requires {tuple(takes['input_size'][1:])}")
    write_config(model, spec)
    return model.eval()
