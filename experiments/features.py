"""How closely each stage's features follow Swin-T's, with inherited weights, at the sizes of dense prediction.

    python experiments/features.py IMAGES

Prints the cosine similarity of a token with Swin-T's, averaged over tokens and over images spread through IMAGES.
Then it prints how little each model's embedding of a photo changes when that is saved again as JPEG.
"""

import io

import timm
import torch
from PIL import Image

from common import SWIN, make_parser, markdown, spread_photos

OURS = ("refined_tiny", "winter_vit_tiny")


def similarity_to_swin(name: str, photos: list[Image.Image], size: int) -> list[str]:
    swin, model = (timm.create_model(each, True, features_only=True, strict_img_size=False) for each in (SWIN, name))
    transform, cosines = timm.data.create_transform(size, crop_pct=1.0, interpolation="bicubic"), []
    for image in (transform(photo)[None] for photo in photos):
        stages = zip(swin.eval()(image), model.eval()(image), strict=True)
        cosines.append([torch.cosine_similarity(*pair, dim=3).mean() for pair in stages])
    return [f"{mean:.3f}" for mean in torch.tensor(cosines).mean(0)]


def similarity_to_a_copy(name: str, photos: list[Image.Image]) -> list[str]:
    model = timm.create_model(name, True, num_classes=0).eval()
    transform, cosines = timm.data.create_transform(224, crop_pct=0.9, interpolation="bicubic"), []
    for photo in photos:
        photo.save(file := io.BytesIO(), "JPEG", quality=90)
        cosines.append(torch.cosine_similarity(*model(torch.stack([transform(photo), transform(Image.open(file))])), 0))
    return [f"{sum(cosines) / len(cosines):.3f}", f"{min(cosines):.3f}"]


@torch.inference_mode()
def main() -> None:
    photos = spread_photos(make_parser(__doc__, "images").parse_args().images)
    rows = [[size, name, *similarity_to_swin(name, photos, size)] for size in (224, 512) for name in OURS]
    print(markdown(["Pixels", "Model", *(f"Stage {stage}" for stage in range(4))], rows))
    print(markdown(["Model", "Mean", "Least"], [[name, *similarity_to_a_copy(name, photos)] for name in (SWIN, *OURS)]))


if __name__ == "__main__":
    main()
