"""Every tag beside the Swin that it comes from: size, cost, top-1 accuracy and agreement.

    python experiments/imagenet.py EVAL/imagenet-val EVAL/imagenet-val.classes.txt output/imagenet

The images are 224x224 crops in class folders, and are not cropped again. Logits are kept in the last folder, so a
stopped run carries on; empty it when the weights change.
"""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import timm
import torch
from torch import Tensor

import timm_refined
from common import SWIN, gmacs, make_parser, markdown, parameters
from timm_refined.tools.onnx_file import ExportedModel
from timm_refined.tools.outputs import kl_divergence
from timm_refined.weights.layouts import dimensions_of
from timm_refined.weights.read import read_weights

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
EXPORTED = [f"{SWIN}.ms_in1k", "refined_tiny", "winter_vit_tiny", "refined_small"]
BESIDE = ["Top-1", "Same class", "KL"]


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
    def __init__(self, images: Path, class_map: Path, out: Path, every: int = 1) -> None:
        transform = timm.data.create_transform(224, crop_pct=1.0, interpolation="bicubic")
        dataset = timm.data.ImageDataset(str(images), class_map=str(class_map), transform=transform)
        loader = torch.utils.data.DataLoader(dataset, 4, sampler=range(0, len(dataset), every))
        self.batches, labels = zip(*loader, strict=True)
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

    def beside(self, reference: Tensor, logits: Tensor) -> list[str]:
        same, kl = (reference.argmax(1) == logits.argmax(1)).double().mean(), kl_divergence(reference, logits)
        return [self.top1(logits), f"{same:.1%}", f"{kl:.3f}"]


def main() -> None:
    args = make_parser(__doc__, "images", "class_map", "out").parse_args()
    measure, rows = Measure(args.images, args.class_map, args.out), []
    for source, tags in TAGS.items():
        for name in (source, *tags):
            model = timm.create_model(name)
            size = [f"{parameters(model):,}", f"{gmacs(model, (3, 224, 224)):.2f}"]
            rows.append([name, *size, *measure.beside(measure.logits(source), measure.logits(name))])
    print(markdown(["Model", "Parameters", "GFLOPs", *BESIDE], rows), flush=True)

    some, rows = Measure(args.images, args.class_map, args.out / "every fourth", every=4), []
    for source, names in UNADAPTED.items():
        for name in names:
            swin, logits = some.logits(source), some.logits(f"{name} from {source}", partial(from_swin, name, source))
            rows.append([source, some.top1(swin), name, *some.beside(swin, logits)])
    print(markdown(["Source", "Its top-1", "Loaded as", *BESIDE], rows), flush=True)

    rows = []
    for name in EXPORTED:
        floats, logits = measure.logits(name), measure.logits(f"{name} int8", partial(int8, name))
        rows.append([name, measure.top1(floats), *measure.beside(floats, logits)])
    print(markdown(["Model in int8", "Top-1 in PyTorch", *BESIDE], rows))


if __name__ == "__main__":
    main()
