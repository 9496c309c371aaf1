"""Build the folder that the docs call EVAL, from three public sources.

    python experiments/make_eval.py EVAL --acuity acuity-dataset --samples imagenet-sample-images \\
        --trashnet dataset-resized

Each source is optional, and gives its own part of the folder.
"""

from pathlib import Path

from PIL import Image, ImageOps
from timm.data import ImageNetInfo

from common import make_parser

# Our 1,000 validation images are the first of the source's list, without these.
LEFT_OUT = {3268, 4588, 5757, 6178, 7762, 8495, 11811, 15834, 18721, 20875, 22508, 26306, 27115, 32597, 33463, 34175}
LEFT_OUT |= {36827, 36851}


def save(image: Image.Image, path: Path, quality: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=quality)


def square(path: Path, side: int) -> Image.Image:
    return ImageOps.fit(Image.open(path).convert("RGB"), (side, side), Image.Resampling.BICUBIC)


def imagenet_val(clone: Path, out: Path) -> None:
    folder, classes = clone / "ILSVRC2012_VAL_SET", ImageNetInfo().label_names()
    lines = [line.split(",") for line in (folder / "dataset.txt").read_text().splitlines() if line.strip()]
    for file, label in [line for line in lines if int(Path(line[0]).stem[-8:]) not in LEFT_OUT][:1000]:
        crop = Image.open(folder / file).convert("RGB").crop((2, 2, 226, 226))  # of 227 px
        save(crop, out / "imagenet-val" / classes[int(label)] / f"{Path(file).stem}.jpg", 88)
    (out / "imagenet-val.classes.txt").write_text("".join(f"{name}\n" for name in classes))


def photos(clone: Path, out: Path) -> None:
    if not (files := sorted(clone.glob("n*.JPEG"))):
        raise SystemExit(f"{clone} holds no photos named as n01440764_tench.JPEG is")
    for file in files:
        save(square(file, 256), out / "photos" / f"{file.name.partition('_')[0]}.jpg", 75)


def trashnet(resized: Path, out: Path) -> None:
    lines = Path(__file__).with_name("trashnet_split.txt").read_text().splitlines()
    for split, kind, *numbers in map(str.split, lines):
        for name in (f"{kind}{number}.jpg" for number in numbers):
            save(square(resized / kind / name, 248), out / "trashnet" / split / kind / name, 80)


def main() -> None:
    parser = make_parser(__doc__, "out")
    parser.add_argument("--acuity", type=Path, help="a clone of VeriSilicon/acuity-dataset")
    parser.add_argument("--samples", type=Path, help="a clone of EliSchwartz/imagenet-sample-images")
    parser.add_argument("--trashnet", type=Path, help="data/dataset-resized.zip of garythung/trashnet, unpacked")
    args = parser.parse_args()
    if not (args.acuity or args.samples or args.trashnet):
        parser.error("give at least one source")
    for source, build in ((args.acuity, imagenet_val), (args.samples, photos), (args.trashnet, trashnet)):
        if source:
            build(source, args.out)


if __name__ == "__main__":
    main()
