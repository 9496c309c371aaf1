"""From a Swin and some unlabelled images to one of our models that follows it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.variants import is_ours
from ...tools.device import choose_device
from ...tools.load import Options
from ...tools.outputs import activation, kl_divergence
from ...tools.photos.record import read_record
from ...tools.save.card import model_card
from ...tools.save.folder import check_output_dir, inherit_from_earlier_model, write_folder
from ...weights.adapter import adapter_bytes, fingerprint
from ...weights.calibrate import calibrate
from ...weights.parts import has_clusters
from .distil import distil
from .pair import convert, load_source
from .progress import Progress
from .sample import batches, sample_images, seeded

EPOCHS = 10
MAX_IMAGES = 1000
CALIBRATION_IMAGES = 200  # one number a block needs no more


@dataclass(frozen=True)
class Agreement:
    """How closely a model follows its source on held-back images. A source without classes gives no `top1` or `kl`."""

    images: int
    top1: float | None  # the share of images with the source's top-1 class
    kl: float | None  # the mean KL(source, model)
    cosine: float  # the mean cosine similarity of the pooled features

    def __str__(self) -> str:
        classes = "" if self.top1 is None else f"same top-1 class {self.top1:.1%}, KL divergence {self.kl:.4f}, "
        return f"{classes}feature similarity {self.cosine:.3f} on {self.images} held-back images"


def _pooled_features(model: Any, photos: list[str]) -> Tensor:
    """Each model sees the photos as its own config says."""
    maps = (model.forward_features(images) for images in batches("comparing", photos, model))
    return torch.cat([model.forward_head(each, pre_logits=True) for each in maps])


@torch.no_grad()
def _compare(model: Any, swin: Any, photos: list[str]) -> Agreement:
    swin_features, features = _pooled_features(swin, photos), _pooled_features(model, photos)
    cosine = F.cosine_similarity(swin_features.flatten(1), features.flatten(1)).mean().item()
    kind = activation(model.pretrained_cfg)
    if kind == "none":
        return Agreement(len(photos), None, None, cosine)
    swin_logits, logits = swin.get_classifier()(swin_features), model.get_classifier()(features)
    if model.num_classes == 1:
        same_class = (swin_logits > 0) == (logits > 0)
    else:
        same_class = swin_logits.argmax(1) == logits.argmax(1)
    divergence = kl_divergence(swin_logits, logits, kind).item()
    return Agreement(len(photos), same_class.float().mean().item(), divergence, cosine)


def adapt(
    model: str,
    images: str | Path,
    out: str | Path,
    source: str | Path | None = None,
    *,
    model_kwargs: dict[str, Any] | None = None,
    epochs: int = EPOCHS,
    max_images: int = MAX_IMAGES,
    seed: int = 0,
    amp: bool = False,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    **options: Any,
) -> Agreement:
    """Convert a Swin to `model`, calibrate (WINter-ViT) or distil (Refined) it, and save it for `local-dir:`.

    After a stop, the same call continues a distillation.

    Args:
        model: One of our registered names, or a variant.
        images: A folder of photos, searched with its subfolders. A tenth of those used is held back.
        out: The model folder to write.
        source: A timm name, Hub id, file or folder of a Swin. The default is the Swin that `pretrained=True` converts.
        model_kwargs: Constructor arguments, to turn a switch off or to state what bare weights do not.
        epochs: The passes of a distillation.
        max_images: The size of the sample that is drawn from `images`.
        seed: Decides the sample, its order and its crops. The global generators are left as they were.
        amp: Whether to distil under bfloat16 autocast, which is faster where the hardware has it.
        overwrite: Whether a model folder at `out` may be replaced.
        device: Where the models run. The default is a GPU where there is one.
        options: What the source does not say, such as its `size`, `mean` and `std`. See `tools.load.Options`.
    """
    if not is_ours(model):
        raise ValueError(f"the model must be one of ours, or a variant whose module you give as --import, not {model}")
    if epochs < 1 or max_images < 2:
        raise ValueError("epochs must be at least 1, and max_images at least 2")
    out, device = Path(out), choose_device(device)
    model_kwargs = model_kwargs or {}
    check_output_dir(out, overwrite, source)
    record = read_record(source)
    with seeded(seed):
        photos = sample_images(images, max_images)
        swin = load_source(model, source, model_kwargs, Options(**options))
        student, teacher = convert(model, swin, model_kwargs)
        inherit_from_earlier_model(student, out)
        settings = (out.resolve(), student.pretrained_cfg, model_kwargs, epochs, seed, amp)
        progress = Progress(photos, fingerprint(student.state_dict()), *settings)
        held_back = max(1, len(photos) // 10)
        if has_clusters(student.state_dict()):
            adapter = distil(student.to(device), teacher.to(device), photos[held_back:], epochs, amp, progress)
        else:
            calibration_photos = photos[held_back:][:CALIBRATION_IMAGES]
            adapter = calibrate(student.to(device), batches("calibrating", calibration_photos, student))
        agreement = _compare(student, swin.to(device), photos[:held_back])

        student.pretrained_cfg["description"] = f"Converted from a Swin by timm-refined adapt. Against it: {agreement}."
        check_output_dir(out, overwrite)  # hours may have passed
        adapter_file = adapter_bytes(adapter, swin.cpu().state_dict())
        write_folder(student.cpu(), out, model_card(student, out), record, adapter_file)
    progress.path.unlink(missing_ok=True)
    return agreement
