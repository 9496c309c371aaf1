"""The one place where a loaded model's config is written."""

from typing import Any

from timm.data import resolve_input_data_config
from timm.models import get_model_input_config
from torch import Tensor

from ..config import PREPROCESSING, Config, as_notes, check_preprocessing, notes_of
from .labels import choose_labels, imagenet_labels, is_imagenet_head
from .options import Options

_OF_THE_NAME = ("architecture", "first_conv", "classifier")


def _preprocessing(model: Any, said: Config, channels: int) -> Config:
    """What was said, and for the rest timm's defaults for the model."""
    # timm averages a mean of three colours for any other number of channels. That suits grey photos only.
    unsaid = [key for key in ("mean", "std") if key not in said]
    unknown = [key for key in unsaid if channels != 1 and len(model.pretrained_cfg[key]) not in (1, channels)]
    config = resolve_input_data_config(model, dict.fromkeys(unknown, 1.0) | said, use_test_size=True)
    check_preprocessing(config)
    return config | dict.fromkeys(unknown)


def _default_labels(model: Any) -> Config:
    head = getattr(model.get_classifier(), "weight", None)
    return imagenet_labels() if isinstance(head, Tensor) and is_imagenet_head(head) else {}


def complete_config(model: Any, stated: Config, options: Options) -> None:
    """Give a model the config that describes it: a flag first, then what its source `stated`, then timm's defaults."""
    channels = get_model_input_config(model)["input_size"][0]
    stated_preprocessing = {key: stated[key] for key in PREPROCESSING if key in stated}
    preprocessing = _preprocessing(model, stated_preprocessing | options.preprocessing(channels), channels)
    labels = choose_labels(options, stated, model.num_classes) or _default_labels(model)
    notes: dict[str, Any] = notes_of(stated)
    notes["transparency"] = options.transparency or notes.get("transparency")

    model.pretrained_cfg = model.default_cfg = {
        **{key: value for key, value in model.pretrained_cfg.items() if key in _OF_THE_NAME and value},
        **{key: stated[key] for key in ("license", "description") if stated.get(key)},
        **preprocessing,
        **labels,
        "num_classes": model.num_classes,
        "notes": as_notes(notes),
    }
