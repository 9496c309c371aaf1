"""What both architectures share: timm's Swin for any image size, with blocks of their own."""

from typing import Any

import torch
from timm.layers import calculate_drop_path_rates, to_ntuple
from timm.models.swin_transformer import SwinTransformer, resolve_stage_window_sizes
from torch import nn

from ..layers.checks import Builder
from ..layers.patch_embed import CheckedPatchEmbed
from ..weights.parts import custom_keys, custom_layers
from .limits import check_limits

_NO_DECAY = (".attn.gate_weight", ".attn.gate_bias", ".attn.norm_weight", ".skip")
HEAD_NOTES = ("task", "multilabel_threshold")  # the notes of a config that hold only for its own head


def forget_head(cfg: dict[str, Any]) -> None:
    """Take the class names and the task out of a model's `pretrained_cfg`."""
    cfg.pop("label_names", None)
    cfg.pop("label_descriptions", None)
    if cfg.get("notes"):
        cfg["notes"] = [note for note in cfg["notes"] if str(note).partition("=")[0] not in HEAD_NOTES]


class Trunk(SwinTransformer):
    """Takes the builders of the even blocks, the odd blocks and the stages after the first, then Swin's arguments."""

    def __init__(
        self,
        even_block: Builder,
        odd_block: Builder,
        stage_layer: Builder,
        /,
        img_size: Any = 224,
        patch_size: int = 4,
        in_chans: int = 3,
        num_classes: int = 1000,
        global_pool: str = "avg",
        embed_dim: int = 96,
        depths: tuple[int, ...] = (2, 2, 6, 2),
        num_heads: tuple[int, ...] = (3, 6, 12, 24),
        head_dim: int | None = None,
        window_size: Any = 7,
        always_partition: bool = False,
        strict_img_size: bool = False,
        dynamic_img_size: bool = False,
        mlp_ratio: float = 4.0,
        qkv_bias: bool = True,
        drop_rate: float = 0.0,
        proj_drop_rate: float = 0.0,
        attn_drop_rate: float = 0.0,
        drop_path_rate: float = 0.1,
        embed_layer: type[nn.Module] = CheckedPatchEmbed,
        norm_layer: type[nn.Module] = nn.LayerNorm,
        weight_init: str = "",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        check_limits(locals())
        num_stages = len(depths)
        shared: dict[str, Any] = {"norm_layer": norm_layer, "device": device, "dtype": dtype}
        # timm's Swin has no argument for the class of its blocks, so it builds empty stages, which are filled here.
        super().__init__(
            img_size=img_size,
            patch_size=patch_size,
            in_chans=in_chans,
            num_classes=num_classes,
            global_pool=global_pool,
            embed_dim=embed_dim,
            depths=(0,) * num_stages,
            num_heads=num_heads,
            window_size=window_size,
            strict_img_size=strict_img_size,
            dynamic_img_size=dynamic_img_size,
            drop_rate=drop_rate,
            embed_layer=embed_layer,
            weight_init="skip",
            **shared,
        )
        windows = resolve_stage_window_sizes(window_size, num_stages)
        drop_paths: Any = calculate_drop_path_rates(drop_path_rate, list(depths), stagewise=True)
        for index, window in enumerate(windows):
            dim = self.feature_info[index]["num_chs"]
            stage: Any = self.layers[index]
            if index > 0:
                stage = stage_layer(stage.dim, dim, stage.input_resolution, 0, **shared)
            for block_index, drop_path in enumerate(drop_paths[index]):
                is_odd = block_index % 2 == 1
                block_layer = odd_block if is_odd else even_block
                block = block_layer(
                    dim,
                    stage.output_resolution,
                    num_heads=num_heads[index],
                    head_dim=to_ntuple(num_stages)(head_dim)[index],
                    window_size=window,
                    shift_size=(window[0] // 2, window[1] // 2) if is_odd else 0,
                    always_partition=always_partition,
                    dynamic_mask=True,
                    mlp_ratio=to_ntuple(num_stages)(mlp_ratio)[index],
                    qkv_bias=qkv_bias,
                    proj_drop=proj_drop_rate,
                    attn_drop=attn_drop_rate,
                    drop_path=drop_path,
                    **shared,
                )
                stage.blocks.append(block)
            stage.depth = len(stage.blocks)
            self.layers[index] = stage
        if weight_init != "skip":
            self.weight_init_mode = weight_init
            self._init_all_but_custom_layers()

    def _init_all_but_custom_layers(self) -> None:
        """timm starts every linear layer anew, but one of the user's may start at zero on purpose."""
        state = self.state_dict()
        custom_state = {key: state[key].clone() for key in custom_keys(self)}
        self.init_weights(needs_reset=False)
        self.load_state_dict(custom_state, strict=False)
        for _, layer in custom_layers(self).values():
            if hasattr(layer, "init_weights"):
                layer.init_weights()  # type: ignore[operator]

    def set_input_size(self, img_size: Any = None, *args: Any, **kwargs: Any) -> None:
        """Swin's method. The new size is also the one that the model is saved and exported at."""
        super().set_input_size(img_size, *args, **kwargs)
        cfg = getattr(self, "pretrained_cfg", None)
        if cfg and img_size is not None:  # timm expects input_size to stay that of the source
            cfg["test_input_size"] = (cfg["input_size"][0], *self.patch_embed.img_size)  # type: ignore[misc]

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        """Swin's method. What the config says of the old head does not hold for the new one."""
        super().reset_classifier(num_classes, global_pool)
        forget_head(getattr(self, "pretrained_cfg", {}))

    # These two name Swin's class, because on a scripted model `self` is no instance of ours and super() fails.
    @torch.jit.ignore
    def no_weight_decay(self) -> set[str]:
        gains = {name for name, _ in self.named_parameters() if name.endswith(_NO_DECAY)}
        return SwinTransformer.no_weight_decay(self) | gains

    @torch.jit.ignore
    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        matcher = SwinTransformer.group_matcher(self, coarse)
        if not coarse:  # a stage's skip learns at the rate of its patch merging
            matcher["blocks"].insert(0, (r"^layers\.(\d+)\.(?:skip$|shortcut\.)", (0,)))
        return matcher
