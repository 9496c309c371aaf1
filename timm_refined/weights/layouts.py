"""The key layouts in which Swin checkpoints come, their translation to timm's, and what that shows."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

Weights = dict[str, Tensor]
Rules = Iterable[tuple[str, str | Callable[[re.Match[str]], str]]]

STEM = "patch_embed.proj.weight"
HEAD = ("head.fc.weight", "head.fc.bias")
TABLE = "relative_position_bias_table"
# The first weight in timm's or Microsoft's, torchvision's and transformers' layout, after any wrapper's prefix.
_FIRST = r"(.*?)(patch_embed\.proj|features\.0\.0|(swin\.)?embeddings\.patch_embeddings\.projection)\.weight"

_TRANSFORMERS: Rules = (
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
_TORCHVISION: Rules = (  # after the stem, `features` alternates between a stage's blocks and a patch merging
    (r"^features\.0\.0\.", "patch_embed.proj."),
    (r"^features\.0\.2\.", "patch_embed.norm."),
    (r"^features\.(\d+)\.", lambda m: f"layers.{int(m[1]) // 2}.{'blocks' if int(m[1]) % 2 else 'downsample'}."),
    (r"\.mlp\.0\.", ".mlp.fc1."),
    (r"\.mlp\.3\.", ".mlp.fc2."),
)
_MERGE_AT_STAGE_START: Rules = ((r"^layers\.(\d+)\.downsample", lambda m: f"layers.{int(m[1]) + 1}.downsample"),)
_HEAD_AND_FEATURES_ONLY: Rules = ((r"^head\.(weight|bias)$", r"head.fc.\1"), (r"^layers_(\d+)\.", r"layers.\1."))


def _rename(weights: Weights, rules: Rules) -> Weights:
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
    return weights


def _without_prefix(weights: Weights) -> Weights:
    """Drop a prefix that all keys share. Keys outside it would be parts of a wrapper that we cannot rebuild."""
    matches = (re.fullmatch(_FIRST, key) for key in weights)
    prefix = next((match[1] for match in matches if match), "")
    if not all(key.startswith(prefix) for key in weights):
        return weights
    return {key.removeprefix(prefix): value for key, value in weights.items()}


def _join_qkv(weights: Weights) -> Weights:
    for query in [key for key in weights if ".attn.query." in key]:
        parts = [query.replace(".query.", f".{part}.") for part in ("query", "key", "value")]
        if all(part in weights and weights[part].shape == weights[query].shape for part in parts):
            weights[query.replace(".query.", ".qkv.")] = torch.cat([weights.pop(part) for part in parts])
    return weights


def has_timms_layout(weights: Weights) -> bool:
    """Whether these are the keys of timm's Swin (V1) or of one of our models."""
    return any(re.fullmatch(rf"layers\.\d+\.blocks\.\d+\.attn\.{TABLE}", key) for key in weights)


def to_timm_layout(weights: Weights) -> Weights:
    """Rename the keys of a Swin or of one of our models. Those of a layout that we do not know stay as they are."""
    # Derived from the window, so timm does not save them. An FX graph saves them under the last name.
    buffer = re.compile(r"(relative_position_index|attn_mask|_tensor_constant\d+)$")
    renamed = _without_prefix({key: value for key, value in weights.items() if not buffer.search(key)})
    if any("embeddings.patch_embeddings." in key for key in renamed):
        renamed = _join_qkv(_rename(renamed, _TRANSFORMERS))
    if "features.0.0.weight" in renamed:
        renamed = _rename(renamed, _TORCHVISION)
    if "layers.0.downsample.reduction.weight" in renamed:  # transformers and Microsoft merge patches at a stage's end
        renamed = _rename(renamed, _MERGE_AT_STAGE_START)
    renamed = _rename(renamed, _HEAD_AND_FEATURES_ONLY)
    return renamed if has_timms_layout(renamed) else weights


def depths_of(weights: Weights) -> tuple[int, ...]:
    """The number of blocks in each stage."""
    blocks = {match.groups() for key in weights if (match := re.match(r"layers\.(\d+)\.blocks\.(\d+)\.", key))}
    stages = [int(stage) for stage, _ in blocks]
    return tuple(stages.count(stage) for stage in sorted(set(stages)))


def head_classes(weights: Weights) -> int:
    return len(weights.get("head.fc.weight", ()))


def dimensions_of(weights: Weights) -> dict[str, Any]:
    """Swin's arguments that the shapes settle: all that change an output, but for the size, windows and pooling."""
    embed_dim, in_chans, *patch_size = weights[STEM].shape
    depths = depths_of(weights)
    num_heads, head_dim, mlp_ratio = [], [], []
    for stage in range(len(depths)):
        block = f"layers.{stage}.blocks.0."
        heads = weights[f"{block}attn.{TABLE}"].shape[1]
        dim, attention_dim = weights[f"{block}attn.proj.weight"].shape
        hidden_dim = len(weights[f"{block}mlp.fc1.weight"])
        num_heads.append(heads)
        head_dim.append(attention_dim // heads)
        # timm rounds dim * mlp_ratio down, so aim half a channel higher where the ratio is not whole.
        mlp_ratio.append((hidden_dim + 0.5) / dim if hidden_dim % dim else hidden_dim // dim)
    return {
        "patch_size": patch_size[0] if patch_size[0] == patch_size[1] else tuple(patch_size),
        "in_chans": in_chans,
        "num_classes": head_classes(weights),
        "embed_dim": embed_dim,
        "depths": depths,
        "num_heads": tuple(num_heads),
        "head_dim": tuple(head_dim),
        "mlp_ratio": tuple(mlp_ratio),
        "qkv_bias": "layers.0.blocks.0.attn.qkv.bias" in weights,
    }
