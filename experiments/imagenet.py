"""Every tag beside the Swin that it comes from: size, cost, top-1 accuracy and agreement.

    python experiments/imagenet.py EVAL/imagenet-val EVAL/imagenet-val.classes.txt output/imagenet

The images are 224x224 crops in class folders, and are not cropped again. Logits are kept in the last folder, so a
stopped run carries on; empty it when the weights change.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from torch import Tensor

import timm_refined
from cost import gmacs, parameters
from timm_refined.tools.onnx_file import ExportedModel
from timm_refined.tools.outputs import kl_divergence
from timm_refined.weights.layouts import dimensions_of
from timm_refined.weights.read import read_weights

SWIN = "swin_tiny_patch4_window7_224"
TAGS = {
    f"{SWIN}.ms_in1k": ["refined_tiny.swin_in1k", "winter_vit_tiny.swin_in1k"],
    f"{SWIN}.ms_in22k_ft_in1k": ["refined_tiny.swin_in22k_ft_in1k", "winter_vit_tiny.swin_in22k_ft_in1k"],
    "swin_small_patch4_window7_224.ms_in22k_ft_in1k": ["refined_small.swin_in22k_ft_in1k"],
}
UNADAPTED = {
    f"{SWIN}.ms_in1k": ["winter_vit_tiny", "refined_tiny"],
    "swin_small_patch4_window7_224.ms_in22k_ft_in1k": ["winter_vit_tiny", "refined_small"],
    "microsoft/swin-base-patch4-window7-224": ["winter_vit_tiny"],
}
EXPORTED = (
    "refined_tiny.swin_in1k",
    "winter_vit_tiny.swin_in1k",
    "refined_small.swin_in22k_ft_in1k",
    f"{SWIN}.ms_in1k",
)


def from_swin(name: str, source: str) -> torch.nn.Module:
    """A model from a Swin, as a user's own Swin would load: the smallest change to one value hides its adapter."""
    cfg = timm.models.PretrainedCfg(hf_hub_id=source) if "/" in source else timm.get_pretrained_cfg(source)
    weights = read_weights(cfg)
    weights["head.fc.bias"] = weights["head.fc.bias"].nextafter(torch.ones(1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", timm_refined.UnadaptedWeightsWarning)
        overlay = {"state_dict": weights}
        return timm.create_model(name, True, pretrained_cfg_overlay=overlay, **dimensions_of(weights)).eval()


def int8(name: str) -> ExportedModel:
    with tempfile.TemporaryDirectory() as folder:
        timm_refined.export(name, Path(folder, "model.onnx"), int8=True)
        return ExportedModel(Path(folder, "model.onnx"))


class Measure:
    def __init__(self, images: str, class_map: str, out: Path, every: int = 1) -> None:
        transform = timm.data.create_transform(224, crop_pct=1.0, interpolation="bicubic")
        dataset = timm.data.ImageDataset(images, class_map=class_map, transform=transform)
        self.batches, labels = zip(
            *torch.utils.data.DataLoader(dataset, 4, sampler=range(0, len(dataset), every)), strict=True
        )
        self.labels, self.out = torch.cat(labels), out
        out.mkdir(parents=True, exist_ok=True)

    def logits(self, key: str, build: Callable[[], Callable[[Tensor], Tensor]] | None = None) -> Tensor:
        path = self.out / f"{key.replace('/', ' ')}.pt"
        if not path.exists():
            model = build() if build else from_swin(SWIN, key) if "/" in key else timm.create_model(key, True).eval()
            with torch.inference_mode():
                torch.save(torch.cat([model(batch) for batch in self.batches]), path)
        return torch.load(path).double()

    def top1(self, logits: Tensor) -> str:
        return f"{100 * (logits.argmax(1) == self.labels).double().mean():.1f}"

    def beside(self, reference: Tensor, logits: Tensor) -> str:
        same, kl = (reference.argmax(1) == logits.argmax(1)).double().mean(), kl_divergence(reference, logits)
        return f"{self.top1(logits)} | {same:.1%} | {kl:.3f}"


def size(name: str) -> str:
    model = timm.create_model(name)
    return f"{parameters(model):,} | {gmacs(model, (3, 224, 224)):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("images", "class_map", "out"):
        parser.add_argument(name)
    parser.add_argument(
        "--tables", nargs="+", choices=["tags", "unadapted", "int8"], default=["tags", "unadapted", "int8"]
    )
    args = parser.parse_args()
    measure = Measure(args.images, args.class_map, Path(args.out))
    if "tags" in args.tables:
        print("| Model | Parameters | GMACs | Top-1 | Same class | KL |\n|---|---|---|---|---|---|")
        for source, tags in TAGS.items():
            swin = measure.logits(source)
            print(f"| `{source}` | {size(source)} | {measure.top1(swin)} | | |")
            for tag in tags:
                print(f"| `{tag}` | {size(tag)} | {measure.beside(swin, measure.logits(tag))} |", flush=True)
    if "unadapted" in args.tables:
        some = Measure(args.images, args.class_map, Path(args.out, "every fourth"), every=4)
        print("\n| Source | Its top-1 | Loaded as | Top-1 | Same class | KL |\n|---|---|---|---|---|---|")
        for source, names in UNADAPTED.items():
            swin = some.logits(source)
            for name in names:
                key = f"{name} from {source}"
                logits = some.logits(key, lambda name=name, source=source: from_swin(name, source))
                row = f"`{source}` | {some.top1(swin)} | `{name}` | {some.beside(swin, logits)}"
                print(f"| {row} |", flush=True)
    if "int8" in args.tables:
        print("\n| Model | Top-1 in PyTorch | Top-1 in int8 | Same class | KL |\n|---|---|---|---|---|")
        for name in EXPORTED:
            floats, logits = measure.logits(name), measure.logits(f"{name} int8", lambda name=name: int8(name))
            row = measure.beside(floats, logits)
            print(f"| `{name}` | {measure.top1(floats)} | {row} |", flush=True)


if __name__ == "__main__":
    main()
