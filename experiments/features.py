"""How closely each stage's features follow Swin-T's, with inherited weights, at the sizes of dense prediction.

    python experiments/features.py IMAGES

Prints the cosine similarity of a token with Swin-T's, averaged over tokens and over images spread through IMAGES.
Then it prints how little each model's embedding of a photo changes when that is saved again as JPEG.
"""

import argparse
import io

import timm
import torch
from PIL import Image

from timm_refined.tools.images import open_image
from timm_refined.tools.photos import find_images


def saved_again(photo: Image.Image) -> Image.Image:
    photo.save(file := io.BytesIO(), "JPEG", quality=90)
    return Image.open(file)


def jpeg_table(names: list[str], paths: list[str]) -> None:
    print("\n| Model | Mean cosine with the photo saved again | Least |\n|---|---|---|")
    transform = timm.data.create_transform(224, crop_pct=0.9, interpolation="bicubic")
    pairs = [torch.stack([transform(photo), transform(saved_again(photo))]) for photo in map(open_image, paths)]
    for name in names:
        model = timm.create_model(name, True, num_classes=0).eval()
        cosines = torch.stack([torch.cosine_similarity(*model(pair), dim=0) for pair in pairs])
        print(f"| {name} | {cosines.mean():.3f} | {cosines.min():.3f} |")


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--sizes", type=int, nargs="*", default=[224, 384, 512])
    args = parser.parse_args()
    paths = find_images([args.images], print)
    paths = paths[:: max(1, len(paths) // args.count)][: args.count]
    swin = timm.create_model("swin_tiny_patch4_window7_224", True, features_only=True, strict_img_size=False).eval()
    ours = {
        name: timm.create_model(name, True, features_only=True).eval() for name in ("refined_tiny", "winter_vit_tiny")
    }
    print("| Pixels | Model | Stage 0 | Stage 1 | Stage 2 | Stage 3 |\n|---|---|---|---|---|---|")
    for size in args.sizes:
        transform = timm.data.create_transform(size, crop_pct=1.0, interpolation="bicubic")
        images = [transform(open_image(path))[None] for path in paths]
        expected = [swin(image) for image in images]
        for name, model in ours.items():
            similarity = [
                [torch.cosine_similarity(*pair, dim=3).mean() for pair in zip(model(image), stages, strict=True)]
                for image, stages in zip(images, expected, strict=True)
            ]
            print(f"| {size} | {name} | {' | '.join(f'{mean:.3f}' for mean in torch.tensor(similarity).mean(0))} |")
    jpeg_table(["swin_tiny_patch4_window7_224", *ours], paths)


if __name__ == "__main__":
    main()
