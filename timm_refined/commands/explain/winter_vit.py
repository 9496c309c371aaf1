"""The rows of WINter-ViT's figure."""

from typing import Any

from torch import Tensor

from ...layers import EHSA, HLSA
from ...models.winter_vit import SkipStage
from .panel import Row, StageView, all_zero, attention, colour_bar


def _by_token(view: StageView, key: str) -> Tensor:
    return view.values[key].mean(1)[view.values["windows"]]


def temperature(axes: Any, view: StageView) -> None:
    """White is 1. Each side of it has a scale of its own, which ends where the values do."""
    from matplotlib.colors import TwoSlopeNorm

    values = _by_token(view, "temperature")
    scale = TwoSlopeNorm(1, vmin=min(0.95, values.min().item()), vmax=max(1.05, values.max().item()))
    colour_bar(axes, view.overlay(axes, values, cmap="RdBu_r", norm=scale, alpha=0.65))


def gate(axes: Any, view: StageView) -> None:
    colour_bar(axes, view.overlay(axes, _by_token(view, "gate"), cmap="viridis", alpha=0.65))


def pooling(axes: Any, view: StageView) -> None:
    colour_bar(axes, view.overlay(axes, view.values["pooling"].mean(2), cmap="magma", alpha=0.7))


ROWS = [
    Row("How much the marked point attends to each token of its window, as a mean over the heads", attention),
    Row("EHSA's temperature in each window: 1 is Swin's attention, and higher is sharper", temperature, "temperature"),
    Row("EHSA's gate in each window", gate, "gate", "EHSA's gate"),
    Row("Where HLSA pools from: a token's mean weight in its window's summaries", pooling, "pooling", "HLSA"),
]
SWITCHES = {"ehsa": "EHSA", "hlsa": "HLSA", "stage_skip": "stage skips"}


def inactive_parts(model: Any) -> list[str]:
    ehsas = [module for module in model.modules() if type(module) is EHSA]
    hlsas = [module for module in model.modules() if type(module) is HLSA]
    no_values = all_zero([hlsa.qkv.weight.chunk(3)[2] for hlsa in hlsas])  # as a conversion leaves it
    is_inactive = {
        "EHSA's gate": all_zero([ehsa.gate_weight for ehsa in ehsas] + [ehsa.gate_bias for ehsa in ehsas]),
        "HLSA": no_values or all_zero([hlsa.proj.weight for hlsa in hlsas]),
        "stage skips": all_zero([stage.skip for stage in model.layers if isinstance(stage, SkipStage)]),
    }
    return [name for name, inactive in is_inactive.items() if inactive]
