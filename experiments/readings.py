"""Other readings of two of WINter-ViT's parts. They show how much a verdict depends on our guesses.

Importing this module registers `ehsa_frozen_gates` and `hlsa_axis_gated`, each with that one part alone.
"""

from timm.models.swin_transformer import window_partition, window_reverse
from torch import nn

from timm_refined import register_variant
from timm_refined.layers import EHSA, HLSA


class FrozenGatesEHSA(EHSA):
    """Every gate stays at 1/2, which the norm cancels. So this is EHSA's norm without its weighting of heads."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.gate_weight.requires_grad_(False)
        self.gate_bias.requires_grad_(False)


class AxisGatedHLSA(HLSA):
    """Gates the tokens of each window by row and by column, as ELA and SCSA do, and then runs our HLSA.

    The windows must tile the map.
    """

    def __init__(self, dim, norm_layer=nn.LayerNorm, **kwargs):
        super().__init__(dim, norm_layer=norm_layer, **kwargs)
        self.axis_input_norm = norm_layer(dim)
        self.axis_conv = nn.Conv1d(dim, dim, kernel_size=3, padding=1, groups=dim, bias=False)
        self.axis_norm = nn.GroupNorm(4, dim)

    def axis_gate(self, means):
        """From the means along one axis to its gate, both (windows, side, C)."""
        return self.axis_norm(self.axis_conv(means.transpose(1, 2))).sigmoid().transpose(1, 2)

    def forward(self, x, window_size):
        tokens = window_partition(self.axis_input_norm(x), window_size)  # (windows, rows, columns, C)
        row_gate = self.axis_gate(tokens.mean(2))[:, :, None]
        column_gate = self.axis_gate(tokens.mean(1))[:, None]
        gated = window_reverse(tokens * row_gate * column_gate, window_size, x.shape[1], x.shape[2])
        return gated + super().forward(x + gated, window_size)


register_variant("ehsa_frozen_gates", "winter_vit_tiny", hlsa=False, stage_skip=False, ehsa_layer=FrozenGatesEHSA)
register_variant("hlsa_axis_gated", "winter_vit_tiny", ehsa=False, stage_skip=False, hlsa_layer=AxisGatedHLSA)
