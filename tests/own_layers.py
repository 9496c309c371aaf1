"""A user's module: a layer of each kind, and the variants that use them."""

import torch
from timm.models.swin_transformer import PatchMerging, WindowAttention
from torch import nn

import timm_refined
from helpers import NARROW
from timm_refined.layers import CBAM, EHSA, HLSA


class Stripes(nn.Module):
    """Every n-th token, in one order for the whole batch."""

    def __init__(self, cluster_size):
        super().__init__()
        self.cluster_size = cluster_size

    def forward(self, x):
        tokens = x.shape[1] * x.shape[2]
        count = -(-tokens // self.cluster_size)
        return torch.arange(count * self.cluster_size).view(-1, count).T.clamp(max=tokens)[None]


class Gate(nn.Module):
    """No CBAM, though it has some of its names."""

    def __init__(self, dim, **placement):
        super().__init__()
        self.fc2, self.channel_gate, self.spatial_gate = nn.Linear(dim, dim, **placement), nn.Sigmoid(), nn.Identity()
        nn.init.constant_(self.fc2.weight, 0.01)

    def forward(self, x):
        return x * self.spatial_gate(self.channel_gate(self.fc2(x)))


class BiasedCBAM(CBAM):
    def __init__(self, dim, **placement):
        super().__init__(dim, **placement)
        self.bias = nn.Parameter(torch.full((dim,), 0.5, **placement))

    def forward(self, x):
        return super().forward(x) + self.bias


class Branched(HLSA):
    def __init__(self, dim, **kwargs):
        super().__init__(dim, **kwargs)
        self.branch = nn.Sequential(nn.Linear(dim, 4), nn.GELU(), nn.Linear(4, dim))
        nn.init.zeros_(self.branch[2].weight)
        nn.init.zeros_(self.branch[2].bias)

    def forward(self, x, window_size):
        return super().forward(x, window_size) + self.branch(x)


class Scaled(EHSA):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.gain = nn.Parameter(torch.full((1,), 0.9))

    def forward(self, x, mask, real):
        return self.gain * super().forward(x, mask, real)


class Ungated(WindowAttention):
    """No EHSA, and no parameter that Swin lacks."""

    def forward(self, x, mask, real):
        return super().forward(x, mask) / 2


SMALL = NARROW | {"img_size": 64, "window_size": 4}
timm_refined.register_variant("striped", "refined_tiny", cluster_layer=Stripes, **SMALL)
timm_refined.register_variant("gated", "refined_tiny", cbam_layer=Gate, **SMALL)
timm_refined.register_variant("biased", "refined_tiny", cbam_layer=BiasedCBAM, **SMALL)
timm_refined.register_variant("branched", "winter_vit_tiny", hlsa_layer=Branched, **SMALL)
timm_refined.register_variant("merged", "winter_vit_tiny", shortcut_layer=PatchMerging, **SMALL)
timm_refined.register_variant("scaled", "winter_vit_tiny", ehsa_layer=Scaled, **SMALL)
timm_refined.register_variant("ungated", "winter_vit_tiny", ehsa_layer=Ungated, hlsa=False, stage_skip=False, **SMALL)
