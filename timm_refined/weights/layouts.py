"""The key layouts in which Swin checkpoints come, and their translation to timm's."""

import re

import torch
from torch import Tensor

Weights = dict[str, Tensor]

_TRANSFORMERS_TO_TIMM = (
    (r"^swin\.", ""),
    (r"^embeddings\.patch_embeddings\.projection\.", "patch_embed.proj."),
    (r"^embeddings\.norm\.", "patch_embed.norm."),
    (r"^encoder\.", ""),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    # In memory, transformers 5 has the second of each pair of names.
    (r"\.attention\.(self\.query|q_proj)\.", ".attn.query."),
    (r"\.attention\.(self\.key|k_proj)\.", ".attn.key."),
    (r"\.attention\.(self\.value|v_proj)\.", ".attn.value."),
    (r"\.attention\.(output\.dense|o_proj)\.", ".attn.proj."),
    (r"\.attention\.(self|relative_position_bias)\.", ".attn."),
    (r"\.intermediate\.dense\.", ".mlp.fc1."),
    (r"\.output\.dense\.", ".mlp.fc2."),
    (r"^layernorm\.", "norm."),
    (r"^classifier\.", "head.fc."),
)


def _from_transformers(weights: Weights) -> Weights:
    renamed = {}
    for key, value in weights.items():
        for pattern, replacement in _TRANSFORMERS_TO_TIMM:
            key = re.sub(pattern, replacement, key)
        renamed[key] = value
    for query in [key for key in renamed if ".attn.query." in key]:
        parts = [query.replace(".query.", f".{part}.") for part in ("query", "key", "value")]
        if all(part in renamed and renamed[part].shape == renamed[query].shape for part in parts):
            renamed[query.replace(".query.", ".qkv.")] = torch.cat([renamed.pop(part) for part in parts])
    return renamed


def _merge_at_stage_start(key: str) -> str:
    return re.sub(r"^layers\.(\d+)\.downsample", lambda match: f"layers.{int(match[1]) + 1}.downsample", key)


def to_timm_layout(weights: Weights) -> Weights:
    """Rename transformers' or Microsoft's keys. timm's, ours and unknown ones stay as they are."""
    buffers = ("relative_position_index", "attn_mask")  # derived from the window, so timm does not save them
    weights = {key: value for key, value in weights.items() if not key.endswith(buffers)}
    if any("embeddings.patch_embeddings." in key for key in weights):
        weights = _from_transformers(weights)
    if "layers.0.downsample.reduction.weight" in weights:  # both merge patches at a stage's end
        weights = {_merge_at_stage_start(key): value for key, value in weights.items()}
    return {re.sub(r"^head\.(weight|bias)$", r"head.fc.\1", key): value for key, value in weights.items()}


def depths_of(weights: Weights) -> tuple[int, ...]:
    """The number of blocks in each stage."""
    blocks = {match.groups() for key in weights if (match := re.match(r"layers\.(\d+)\.blocks\.(\d+)\.", key))}
    stages = [int(stage) for stage, _ in blocks]
    return tuple(stages.count(stage) for stage in sorted(set(stages)))
