"""A model by name, with its own preprocessing and class names."""

from collections.abc import Callable
from typing import Any

import timm
from PIL import Image
from timm.data import (
    CustomDatasetInfo,
    DatasetInfoLabelMapper,
    ImageNetInfo,
    create_transform,
    infer_imagenet_subset,
    resolve_input_data_config,
)
from torch import Tensor

from ..device import best_device
from ..images import image_mode, open_image

DEFAULT_MODEL = "winter_vit_tiny"


def _labels(model: Any) -> Callable[[int], str]:
    cfg = model.pretrained_cfg
    if cfg.get("label_names"):
        info = CustomDatasetInfo(cfg["label_names"], cfg.get("label_descriptions"))
        return DatasetInfoLabelMapper(info, fallback_format="{index}")
    subset = infer_imagenet_subset(model)
    return ImageNetInfo(subset).index_to_description if subset else str


class Classifier:
    def __init__(self, name: str) -> None:
        try:
            model: Any = timm.create_model(name, pretrained=True)
            self.data_config = resolve_input_data_config(model, use_test_size=True)
            self.transform: Callable[[Image.Image], Tensor] = create_transform(**self.data_config)
            self.label = _labels(model)
        except Exception as error:  # a name can lead to the registry, the Hub or anyone's config.json
            cause = f"its config.json has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot load the model {name}: {cause}") from error
        if not model.num_classes:
            raise ValueError(f"the model {name} has no classifier head")
        self.mode = image_mode(self.data_config["input_size"][0])
        self.device = best_device()
        self.model = model.to(self.device).eval()

    def read(self, path: str) -> Tensor:
        """A photo as the model takes it: (C, H, W)."""
        return self.transform(open_image(path, self.mode))

    def top(self, logits: Tensor, k: int) -> list[dict[str, Any]]:
        """The k likeliest classes for one image."""
        probabilities, indices = logits.float().softmax(0).topk(min(k, len(logits)))
        return [
            {"index": index, "label": self.label(index), "probability": probability}
            for index, probability in zip(indices.tolist(), probabilities.tolist(), strict=True)
        ]
