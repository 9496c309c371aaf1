"""Which pixels does the token at the centre of the last stage depend on? Draws its input gradient on real photos.

    python experiments/receptive_field.py EVAL/imagenet-val output/receptive_field.png [CHECKPOINT ...]

Each CHECKPOINT of train.py adds a model, under the name of its folder. Prints the share of the gradient's magnitude
that comes from pixels more than 224 px from the centre along either axis, as a mean over the photos.
"""

from pathlib import Path

import timm
import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from common import SWIN, make_parser, markdown, spread_photos
from timm_refined.tools.load import load_model

SIZE, NEAR = 672, 224
MODELS = {"Swin-T": SWIN, "Refined-T": "refined_tiny", "WINter-ViT": "winter_vit_tiny"}


def influence(model: torch.nn.Module, image: Tensor) -> Tensor:
    """Each pixel's share of the gradient: (H, W). The token is projected on a fixed random direction."""
    image = image[None].clone().requires_grad_()
    features = model.forward_features(image)[0]
    token = features[features.shape[0] // 2, features.shape[1] // 2]
    direction = torch.randn(len(token), generator=torch.Generator().manual_seed(0))
    (gradient,) = torch.autograd.grad(token @ direction, image)
    magnitude = gradient[0].abs().sum(0)
    return magnitude / magnitude.sum()


def at_any_size(model: torch.nn.Module) -> torch.nn.Module:
    """The same weights with the windows of 224 px. timm's Swin would refuse another size."""
    twin = timm.create_model(model.pretrained_cfg["architecture"], num_classes=model.num_classes, strict_img_size=False)
    twin.load_state_dict(model.state_dict())
    return twin.eval().requires_grad_(False)


def main() -> None:
    parser = make_parser(__doc__, "images", "out")
    parser.add_argument("checkpoints", nargs="*", type=Path)
    args = parser.parse_args()
    transform = timm.data.create_transform(SIZE, crop_pct=1.0, interpolation="bicubic")
    images = [transform(photo) for photo in spread_photos(args.images)]
    models = MODELS | {f"{path.parent.name}, fine-tuned": path for path in args.checkpoints}
    figure = Figure(figsize=(2.7 * len(models) + 0.8, 3.2), layout="constrained")
    near = slice(SIZE // 2 - NEAR, SIZE // 2 + NEAR)
    rows = []
    for axes, (title, name) in zip(figure.subplots(1, len(models)), models.items(), strict=True):
        model = at_any_size(load_model(name))
        maps = torch.stack([influence(model, image) for image in images])
        far = 1 - maps[:, near, near].sum((1, 2))
        rows.append([title, f"{far.mean():.1%}", f"{far.min():.1%} to {far.max():.1%}"])
        drawn = axes.imshow(maps.mean(0).clamp_min(1e-12), cmap="magma", norm=LogNorm(1e-8, 1e-4))
        square = Rectangle((near.start, near.start), 2 * NEAR, 2 * NEAR, fill=False, color="white", linestyle=":")
        axes.add_patch(square)
        axes.set_title(f"{title}\n{far.mean():.0%} from outside the square", fontsize=10)
        axes.set(xticks=[], yticks=[])
    print(markdown(["Model", f"From beyond {NEAR} px", "Least and most of a photo"], rows))
    figure.colorbar(drawn, ax=figure.axes, label="a pixel's share", shrink=0.8)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out, dpi=80)


if __name__ == "__main__":
    main()
