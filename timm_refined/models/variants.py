"""Names of the user's own, for our models with other layers or arguments."""

import inspect
import re
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

from timm.models import (
    create_model,
    generate_default_cfgs,
    get_arch_name,
    get_arch_pretrained_cfgs,
    get_pretrained_cfg,
    is_model,
    is_model_in_modules,
    register_model,
    resolve_pretrained_cfg,
)


class Variant(NamedTuple):
    module: str  # that registered it
    root: str  # the model of ours that it builds
    arguments: dict[str, Any]  # the defaults that a config can hold
    layers: dict[str, Any]  # and those that it cannot: classes and functions


VARIANTS: dict[str, Variant] = {}
default_cfgs: dict[str, Any] = {}  # where timm's registry looks for the tags


def is_ours(name: str) -> bool:
    return get_arch_name(name) in VARIANTS or is_model_in_modules(name, ["refined", "winter_vit"])


def variant_of(name: str) -> Variant:
    """For a model that is no variant, one without defaults."""
    architecture = get_arch_name(name)
    return VARIANTS.get(architecture, Variant("timm_refined", architecture, {}, {}))


def register_variant(name: str, base: str, **defaults: Any) -> None:
    """Add `name` to timm's registry: the model `base`, with its tags, and with these arguments as its defaults.

    A tag on `base` becomes the default one. With `pretrained_cfg_overlay`, the variant has those weights and no tags.
    A variant may be registered again, and the new definition then wins.
    """
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or (is_model(name) and name not in VARIANTS):
        raise ValueError(f"{name!r} is taken, or is no name of letters, digits and _; choose another")
    if not is_ours(base):
        raise ValueError(f"the base must be one of our models or a variant of one, not {base!r}")
    base_cfg: Any = get_pretrained_cfg(base)
    overlay = defaults.pop("pretrained_cfg_overlay", None)
    cfgs = [base_cfg, *get_arch_pretrained_cfgs(base).values()]
    if overlay:
        cfgs = [replace(base_cfg, **{"tag": None, "license": None} | overlay)]
    default_cfgs.update(generate_default_cfgs({f"{name}.{cfg.tag or ''}": cfg for cfg in cfgs}))

    inherited = variant_of(base)
    defaults = inherited.arguments | inherited.layers | defaults
    arguments = {key: value for key, value in defaults.items() if not callable(value)}
    layers = {key: value for key, value in defaults.items() if callable(value)}
    caller = inspect.stack(0)[1].frame.f_globals.get("__name__", "__main__")
    VARIANTS[name] = Variant(caller, inherited.root, arguments, layers)

    def entrypoint(pretrained: bool = False, **kwargs: Any) -> Any:
        cfg = resolve_pretrained_cfg(name, kwargs.pop("pretrained_cfg", None))
        if cfg.source:  # a folder has its own classes
            kwargs.setdefault("num_classes", cfg.num_classes)
        # create_model records the arguments, so that a saved folder has them. `build` adds the layers, by cfg's name.
        return create_model(inherited.root, pretrained, pretrained_cfg=cfg, **arguments | kwargs)

    entrypoint.__name__ = name
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Overwriting .* in registry")
        register_model(entrypoint)
