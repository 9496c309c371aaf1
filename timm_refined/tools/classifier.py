"""A model or an exported file, as a function from photos to logits."""

from pathlib import Path
from typing import Any

import torch
from timm.models import get_arch_pretrained_cfgs, get_pretrained_cfg
from torch import Tensor, nn

from .config import photo_transform
from .device import batch_size, choose_device, parse_device
from .load import Options, load_model
from .load.source import find_source
from .onnx_file import ExportedModel
from .outputs import NOT_FINITE, activation, check_pooled, class_names


def _tag_with_classes(model: object) -> str:
    """For the message on a name without a head: the tag that has the same source, and classes."""
    if not isinstance(model, str) or find_source(model).kind != "name":
        return ""
    own: Any = get_pretrained_cfg(model)
    for name, cfg in get_arch_pretrained_cfgs(model).items():
        if cfg.num_classes and cfg.hf_hub_id == own.hf_hub_id:
            return f". {name} has {cfg.num_classes:,} classes, and `timm-refined fit` makes a head for your own"
    return ""


class Classifier:
    def __init__(self, model: str | Path | nn.Module, device: str | None, options: Options) -> None:
        self.model: Any
        if not isinstance(model, nn.Module) and find_source(model).kind == "onnx":
            self.model = ExportedModel(Path(model), parse_device(device or "cpu"), options)
            self.device = torch.device("cpu")  # of its input, which onnxruntime moves itself
            self.batch_size = 1  # an int8 file scales by the whole batch, so a result would depend on its neighbours
        else:
            self.device = choose_device(device)
            self.model = load_model(model, options).to(self.device)
            self.batch_size = batch_size(self.device)
        cfg = self.model.pretrained_cfg
        self.activation, self.names = activation(cfg), class_names(cfg)
        if self.activation == "none":
            advice = _tag_with_classes(model)
            raise ValueError(
                f"the model has no classifier head, so it gives features or values, and no classes{advice}"
            )
        self.prepare = photo_transform(cfg)

    @torch.inference_mode()
    def logits(self, images: Tensor) -> Tensor:
        """For a batch of photos that have been through `prepare`."""
        outputs = self.model(images.to(self.device)).cpu()
        check_pooled(outputs)
        return outputs

    def likeliest(self, logits: Tensor, k: int) -> list[dict[str, Any]]:
        """From the outputs for one photo."""
        check_pooled(logits[None])
        if not logits.isfinite().all():
            raise ValueError(NOT_FINITE)
        probabilities = logits.sigmoid() if self.activation == "sigmoid" else logits.softmax(0)
        indices = logits.topk(min(k, len(logits))).indices.tolist()  # by logit, since a sigmoid rounds several to 1
        return [{"index": i, "label": self.names[i], "probability": probabilities[i].item()} for i in indices]
