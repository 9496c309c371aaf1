"""What an exported file says about its use: ONNX metadata whose values are all JSON."""

import json
from collections.abc import Mapping

from ..load.config import PREPROCESSING, Config, as_notes, class_names, usage

FORMAT_KEY = "timm_refined_format"


def encode(cfg: Config) -> dict[str, str]:
    values = {FORMAT_KEY: 3, "labels": class_names(cfg), **usage(cfg)}
    return {key: json.dumps(value) for key, value in values.items()}


def decode(metadata: Mapping[str, str], name: str) -> Config:
    """A config like that of the model. Format 2 lacks `transparency`, and format 1 all that `notes` hold."""
    if FORMAT_KEY not in metadata:
        raise ValueError(f"{name} holds no labels or preprocessing; write it with `timm-refined export`")
    if metadata[FORMAT_KEY] not in ("1", "2", "3"):
        raise ValueError(f"{name} has format {metadata[FORMAT_KEY]}, which needs a later timm_refined")
    try:
        cfg = {key: json.loads(metadata[key]) for key in PREPROCESSING}
        labels = json.loads(metadata["labels"])
        activation, threshold, image_mode, transparency = (
            json.loads(metadata.get(key, "null")) for key in ("activation", "threshold", "image_mode", "transparency")
        )
    except (KeyError, ValueError) as error:
        raise ValueError(f"{name} has damaged metadata: {error!r}") from error
    task = {"sigmoid": "multilabel", "none": "regression"}.get(activation)
    notes = {
        "task": task,
        "multilabel_threshold": threshold,
        "input_img_mode": image_mode,
        "transparency": transparency,
    }
    return cfg | {"label_names": labels, "num_classes": len(labels), "notes": as_notes(notes)}
