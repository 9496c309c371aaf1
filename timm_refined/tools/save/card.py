"""The model card of a folder.

A user's text appears only as a Python literal in a code block. That keeps it on one line that cannot start with
backticks, so it can neither close the block nor become Markdown or HTML.
"""

from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from ... import __version__
from ...models.variants import VARIANTS, is_ours
from ...weights.parts import parts_in
from ..config import Config, image_mode, transparency
from ..files import with_checksum
from ..outputs import activation, class_names, usage

CHECKSUM = "<!-- By this checksum timm-refined knows an unedited card, of which it keeps no copy: {} -->\n"
_LISTED_CLASSES = 100


def _block(values: dict[Any, Any]) -> str:
    lines = [f"{key}: {value!r}\n" for key, value in values.items() if value is not None]
    return f"```text\n{''.join(lines)}```\n"


def _whose_architecture(model: Any) -> str:
    name = model.pretrained_cfg["architecture"]
    if not is_ours(name):
        return "The architecture is timm's own."
    if name in VARIANTS:
        whose = "this model's author's own variant of one in timm_refined"
    elif "local_conv" in parts_in(model.state_dict()):
        whose = "timm_refined's reading of its paper, with a convolution that the paper lacks"
    else:
        whose = "timm_refined's reading of its paper"
    return f"The architecture is {whose}. The weights are not those of the paper's authors."


def _imports(architecture: str) -> str:
    if architecture not in VARIANTS:
        return "import timm_refined"
    module = VARIANTS[architecture].module
    if module != "__main__" and all(part.isidentifier() for part in module.split(".")):
        return f"import timm_refined\nimport {module}"
    return f"import timm_refined\n# Run the code that registers {architecture} here."


def _input_lines(cfg: Config) -> list[str]:
    if cfg["input_size"][0] not in (1, 3):
        return [
            'bands = torch.rand(model.pretrained_cfg["input_size"])  # your data, on the scale of the mean and std',
            'mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))',
            "image = (bands - mean) / std",
        ]
    on_white = 'photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))'
    return [
        'photo = ImageOps.exif_transpose(Image.open("photo.jpg"))',
        *([on_white] if transparency(cfg) == "white" else []),
        "transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))",
        f"image = transform(photo.convert({image_mode(cfg)!r}))",
    ]


def _output_lines(cfg: Config) -> list[str]:
    if activation(cfg) == "none":
        return ["print(output)"]
    return [
        "probabilities = output.sigmoid()" if activation(cfg) == "sigmoid" else "probabilities = output.softmax(0)",
        'names = model.pretrained_cfg.get("label_names") or range(len(output))',
        'descriptions = model.pretrained_cfg.get("label_descriptions") or {}',
        "for index in output.argsort(descending=True)[:5]:",
        '    print(f"{probabilities[index]:.1%}", descriptions.get(names[index], names[index]))',
    ]


def _requirements(architecture: str) -> str:
    text = f"The package `timm_refined`, version {__version__} or later, is not on PyPI, where a package of that name\n"
    text += "would be someone else's. Install it from its source.\n"
    if is_ours(architecture):
        text += "Import it before you use timm or transformers, which know this architecture only through it.\n"
    if architecture in VARIANTS:
        text += "You also need the code that registers this variant, from the author of this model.\n"
    return text


def _python(*lines: str) -> str:
    return "\n".join(["```python", *lines, "```", "", ""])


def _examples(cfg: Config, source: str) -> str:
    imports, text = _imports(cfg["architecture"]), ""
    if activation(cfg) != "none" and cfg["input_size"][0] in (1, 3):
        text = _python(imports, "", f'print(timm_refined.predict("photo.jpg", {source!r}))') + "With plain timm:\n\n"
    text += _python(
        "import timm",
        *([imports] if is_ours(cfg["architecture"]) else []),
        "import torch",
        "from PIL import Image, ImageOps",
        "",
        f"model = timm.create_model({source!r}, pretrained=True).eval()",
        *_input_lines(cfg),
        "with torch.no_grad():",
        "    output = model(image[None])[0]",
        *_output_lines(cfg),
    )
    return text + _requirements(cfg["architecture"])


def model_card(model: Any, out: Path, repo: str | None = None, licence_was_chosen: bool = False) -> str:
    """For a loaded model that will lie in `repo`, or else in `out`."""
    cfg = model.pretrained_cfg
    names = class_names(cfg)
    front_matter = ModelCardData(
        library_name="timm",
        license=cfg.get("license"),
        pipeline_tag="image-classification" if names else "image-feature-extraction",
        tags=["timm", "timm_refined", cfg["architecture"]],
    )
    examples = _examples(cfg, f"hf-hub:{repo}" if repo else f"local-dir:{out.resolve().name}")
    text = f"""---
{front_matter.to_yaml()}
---

# {cfg["architecture"]}

This model has {sum(parameter.numel() for parameter in model.parameters()):,} parameters and {len(names):,} classes.
{_whose_architecture(model)}

## Use

{examples}
## Preprocessing and outputs

Convert a photo to Pillow's `image_mode`, with any `transparency` laid over white or ignored. Scale it to `input_size`
divided by `crop_pct`, and crop it to `input_size`. A `crop_mode` of `squash` stretches it to that shape.
Divide its pixels by 255, subtract `mean` and divide by `std`. The `activation` turns the outputs into probabilities.

{_block(usage(cfg))}"""
    if cfg.get("license") and not licence_was_chosen:
        text += "\n## Licence\n\nThe licence above is that of the starting weights, or else of the model that this one "
        text += "replaced.\nIts author can set another with `timm-refined publish --license`.\n"
    if cfg.get("description"):
        text += f"\n## Origin\n\n{_block({'description': cfg['description']})}"
    if names:
        text += f"\n## Classes\n\n{_block(dict(enumerate(names[:_LISTED_CLASSES])))}"
    if len(names) > _LISTED_CLASSES:
        text += "\nThe rest are in `config.json`.\n"
    return with_checksum(f"{text}\n", CHECKSUM)
