"""Every second class of Tiny ImageNet, Fashion-MNIST, the magnetic tiles or ETH-80, as class folders.

python experiments/class_folders.py PUBLISHED FOLDER
"""

import gzip
import hashlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from common import make_parser

_KINDS = ("images-idx3", "labels-idx1")


def arrange(published: Path, data: Path, few: bool = False) -> None:
    """Write `train` and `validation`, and `train` again as `fit` and the tenth `held-out`.

    With `few`, write only the first two, for every tenth class, with 12 and 20 photos of each.
    """
    if data.exists():
        return
    classes = sorted((published / "wnids.txt").read_text(encoding="utf-8-sig").split())[:: 10 if few else 2]
    annotations = (published / "val" / "val_annotations.txt").read_text(encoding="utf-8-sig").splitlines()
    class_of = dict(line.split()[:2] for line in annotations if line.strip())
    data.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data.parent) as scratch:
        for name in classes:
            train = sorted((published / "train" / name / "images").glob("*.JPEG"))
            validation = [published / "val" / "images" / file for file in class_of if class_of[file] == name]
            splits = {"train": train, "validation": validation, "held-out": train[::10]}
            splits["fit"] = [photo for index, photo in enumerate(train) if index % 10]
            if few:
                splits = {"train": train[:12], "validation": validation[:20]}
            for split, photos in splits.items():
                if not photos:
                    sys.exit(f"{published} has no {split} photos of {name}")
                folder = Path(scratch, "data", split, name)
                folder.mkdir(parents=True)
                for photo in photos:
                    shutil.copyfile(photo, folder / photo.name)
        if not data.exists():
            Path(scratch, "data").rename(data)


def describe(data: Path, train_split: str, val_split: str) -> str:
    """The counts, and a digest of each photo with its class."""
    train = sorted((data / train_split).glob("*/*.JPEG"))
    validation = sorted((data / val_split).glob("*/*.JPEG"))
    digest = hashlib.sha256()
    for photo in train + validation:
        digest.update(photo.parent.name.encode() + photo.read_bytes())
    classes = len({photo.parent.name for photo in train})
    return f"{classes} classes, {len(train)} + {len(validation)} photos, {digest.hexdigest()[:8]}"


def fashion_mnist(archives: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The images and the labels in the data set's "train" or "t10k" files."""
    images, labels = (gzip.decompress((archives / f"{split}-{kind}-ubyte.gz").read_bytes()) for kind in _KINDS)
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


def arrange_tiles(published: Path, data: Path) -> None:
    """Train on up to 40 photos, evenly spread, from the earlier half of each class, and validate on the later half."""
    for folder in published.glob("MT_*"):
        photos = sorted(folder.glob("Imgs/*.jpg"), key=lambda photo: int(photo.stem.rpartition("_")[2]))
        half = len(photos) // 2
        count = min(40, half)
        splits = {"train": [photos[index * half // count] for index in range(count)], "validation": photos[half:]}
        for split, chosen in splits.items():
            (data / split / folder.name).mkdir(parents=True, exist_ok=True)
            for photo in chosen:
                shutil.copy(photo, data / split / folder.name)


def arrange_eth_80(published: Path, data: Path, flat: bool) -> None:
    """Every seventh view of each object, in a subfolder of its own. Five objects of each kind are for validation."""
    for views in filter(Path.is_dir, published.glob("[0-9]/*")):
        split, kind = "train" if int(views.name) <= 5 else "validation", views.parent.name
        folder = data / split / kind / ("" if flat else f"{kind}-{views.name}")
        folder.mkdir(parents=True, exist_ok=True)
        for photo in sorted(views.glob("*.png"))[::7]:
            shutil.copy(photo, folder)


def main() -> None:
    parser = make_parser(__doc__, "published", "folder")
    parser.add_argument("--few", action="store_true", help="of Tiny ImageNet: 20 classes with 12 training photos each")
    parser.add_argument("--flat", action="store_true", help="of ETH-80: no subfolder for each object")
    args = parser.parse_args()
    if (args.published / "1" / "1").exists():
        return arrange_eth_80(args.published, args.folder, args.flat)
    if (args.published / "wnids.txt").exists():
        return arrange(args.published, args.folder, args.few)
    if (args.published / "MT_Free").exists():
        return arrange_tiles(args.published, args.folder)
    for split, name in {"train": "train", "t10k": "validation"}.items():
        for index, (image, label) in enumerate(zip(*fashion_mnist(args.published, split), strict=True)):
            (args.folder / name / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(args.folder / name / str(label) / f"{index}.png")


if __name__ == "__main__":
    main()
