"""Putting weights into a model: our own as they are, a Swin's converted, anything else not at all."""

import warnings

from timm.models import PretrainedCfg
from torch import nn

from .adapter import shipped_adapter
from .check import check_fit
from .convert import convert_swin, has_clusters, is_swin, part_of
from .layouts import Weights
from .read import describe_source
from .resize import resize_weights

HEAD = ("head.fc.weight", "head.fc.bias")


class UnadaptedWeightsWarning(UserWarning):
    """A Swin was converted without an adapter, so the model follows it less closely than it could."""


def head_classes(weights: Weights) -> int:
    return len(weights[HEAD[0]]) if HEAD[0] in weights else 0


def load_weights(
    model: nn.Module, as_read: Weights, cfg: PretrainedCfg, saved_windows: dict[str, tuple[int, int]], keep_head: bool
) -> None:
    """Fill every parameter of `model`, apart from a head that is not kept, or raise `WeightsError`."""
    wanted, source = model.state_dict(), describe_source(cfg)
    parts = set(map(part_of, wanted))
    weights, unadapted = as_read, False
    if is_swin(as_read):
        weights = convert_swin(as_read, model)
        if has_clusters(wanted) or "ehsa" in parts:  # otherwise the conversion is exact
            adapter = shipped_adapter(str(cfg.architecture), as_read)
            unadapted = adapter is None
            if adapter and parts & {"cbam", "ehsa"}:  # Refined's 1-D parameters were distilled together with CBAM
                weights |= adapter
    weights = resize_weights(weights, model, saved_windows, saved_channels=cfg.input_size[0])
    if not keep_head:
        weights = {k: v for k, v in weights.items() if k not in HEAD} | {k: wanted[k] for k in HEAD if k in wanted}
    check_fit(weights, wanted, as_read, source)
    model.load_state_dict(weights)
    if unadapted:
        warnings.warn(
            f"The Swin in {source} was converted to {cfg.architecture} without an adapter, so its predictions have "
            "changed. Fine-tune it, or run `timm-refined adapt` on some of your images to bring them back.",
            UnadaptedWeightsWarning,
            stacklevel=2,
        )
