"""Narrow models and comparisons that many tests share."""

import csv
import io
import itertools
import json
import logging
import resource
import runpy
import struct
import subprocess
import sys
from argparse import Namespace
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import timm
import torch
import yaml
from markdown_it import MarkdownIt
from PIL import Image, ImageEnhance
from timm.utils import CheckpointSaver

from timm_refined.cli.main import main

ROOT = Path(__file__).parent.parent
SWIN = "swin_tiny_patch4_window7_224"
TINY = ["refined_tiny", "winter_vit_tiny"]
NARROW = {"embed_dim": 16, "depths": (2, 2, 2, 2), "num_heads": (1, 2, 4, 8)}
SWITCHED = [("refined_tiny", {"cbam": cbam}) for cbam in (True, False)] + [
    ("winter_vit_tiny", {"ehsa": ehsa, "hlsa": hlsa, "stage_skip": skip})
    for ehsa in (True, False)
    for hlsa in (True, False)
    for skip in (True, False)
]
SWITCHED += [
    ("refined_tiny", {"cbam": True, "local_conv": True}),
    ("winter_vit_tiny", {"ehsa": True, "hlsa": True, "stage_skip": True, "local_conv": True}),
]
# What `adapt` asks about a bare file of a Swin that was built for 64 px.
FED = {"size": (64, 64), "mean": [0.5], "std": [0.25], "crop_pct": 0.9, "interpolation": "bicubic"}


def randomise(module):
    """Give every parameter a random non-zero value, of a size that keeps activations near 1."""
    with torch.no_grad():
        for name, value in module.named_parameters():
            if value.dim() == 1:
                value.normal_(1.0 if name.endswith(("weight", "skip")) else 0.0, 0.2)
            else:
                value.normal_(0.0, 0.7 * value[0].numel() ** -0.5)
    return module.eval()


def narrow(name, **kwargs):
    return randomise(timm.create_model(name, **NARROW | {"num_classes": 10} | kwargs))


def assert_close(actual, expected, tolerance=1e-6):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def assert_same_weights(first, second):
    assert_close(first.state_dict(), second.state_dict(), 0)


def kl(reference, logits):
    """The mean KL(reference, logits) of a batch."""
    reference, logits = reference.double().log_softmax(1), logits.double().log_softmax(1)
    return (reference.exp() * (reference - logits)).sum(1).mean().item()


def command(*args, **kwargs):
    """Run `timm-refined` in a process of its own."""
    argv = [sys.executable, "-m", "timm_refined", *map(str, args)]
    return subprocess.run(argv, capture_output=True, text=True, **kwargs)


def succeeded(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def call(*args):
    """Run `timm-refined` in this process, which saves the seconds that importing torch takes."""
    return main([str(arg) for arg in args])


def train_py(scripts, *flags):
    """Run timm's train.py on the CPU and in this process. Returns its `stdout`, and its log as `stderr`."""
    argv = [str(each) for each in (scripts / "train.py", *flags, "--device", "cpu", "--workers", 0)]
    printed, logged = io.StringIO(), io.StringIO()
    root, level = logging.getLogger(), logging.getLogger().level
    with mock.patch("sys.argv", argv), mock.patch.object(root, "handlers", []):
        with redirect_stdout(printed), redirect_stderr(logged):
            runpy.run_path(argv[0], run_name="__main__")
        root.setLevel(level)
    return Namespace(stdout=printed.getvalue(), stderr=logged.getvalue())


def printed_results(printed):
    """The JSON that each run of one of timm's scripts printed at its end."""
    return [json.JSONDecoder().raw_decode(part.lstrip())[0] for part in printed.split("--result")[1:]]


def written(*flags, name="finetune", out="run.yaml"):
    """The run that `recipe` writes."""
    assert call("recipe", name, "--out", out, *flags) == 0
    with open(out, encoding="ascii") as file:
        return yaml.safe_load(file)


@contextmanager
def full_disk():
    """No file can grow beyond 10 kB, so that real writes fail halfway."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def photo(seed=0, size=(80, 64)):
    """Smooth blobs of colour, which look different from every side and survive JPEG."""
    pixels = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)


def image_folders(root, classes, per_class=4):
    for split in ("train", "validation"):
        for index, name in enumerate(classes):
            (root / split / name).mkdir(parents=True)
            for i in range(per_class):
                photo(100 * index + i + 50 * (split == "validation")).save(root / split / name / f"{i}.jpg")
    return root


def edge_photos(root, per_class=12):
    """Wide grey photos, whose class is the colour of a strip at each end."""
    for seed, (split, colour) in enumerate(itertools.product(("train", "validation"), ("red", "blue"))):
        (root / split / colour).mkdir(parents=True)
        for index in range(per_class):
            image = Image.new("RGB", (192, 48), colour)
            image.paste(photo(100 * seed + index, (144, 48)).convert("L"), (24, 0))
            image.save(root / split / colour / f"{index}.png")
    return root


def save_sideways(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def exif_block(*entries):
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


def awkward_photos(folder):
    """A cut-out, a grey TIFF that lies sideways, and a sideways JPEG whose resolution is text."""
    cut_out, sideways = photo(), photo().transpose(Image.Transpose.ROTATE_90)
    cut_out.putalpha(photo(1).convert("1"))
    cut_out.save(folder / "cut-out.png")
    sideways.convert("L").save(folder / "grey.tif", tiffinfo={0x0112: 6})
    sideways.save(folder / "odd.jpg", exif=exif_block((0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"72")))
    return [folder / name for name in ("cut-out.png", "grey.tif", "odd.jpg")]


def tiny_imagenet(root, classes=200):
    """The published layout, with two training photos and one validation photo a class."""
    names = [f"n{index:08}" for index in reversed(range(classes))]
    for index, name in enumerate(names):
        files = [f"train/{name}/images/{name}_{i}.JPEG" for i in range(2)] + [f"val/images/val_{index}.JPEG"]
        for i, file in enumerate(files):
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            photo(3 * index + i, (64, 64)).save(root / file)
    (root / "wnids.txt").write_text("".join(f"{name}\n" for name in names))
    lines = [f"val_{index}.JPEG\t{name}\t0\t0\t63\t63\n" for index, name in enumerate(names)]
    (root / "val" / "val_annotations.txt").write_text("".join(lines))
    return root


def save_checkpoint(folder, model, /, metric=50.0, **args):
    """What train.py leaves in the folder of a run, by timm's own saver. Give `task` for that of timm 1.0.32."""
    folder.mkdir(parents=True, exist_ok=True)
    defaults = {"model": model.pretrained_cfg["architecture"], "model_kwargs": NARROW, "num_classes": model.num_classes}
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    CheckpointSaver(model, optimiser, Namespace(**defaults | args), checkpoint_dir=folder).save_checkpoint(3, metric)
    return folder / "last.pth.tar"


def predictions(capsys, photo, model):
    """The probability that `predict` gives each label, and what it says on stderr."""
    assert call("predict", photo, "--json", "--topk", 99, "--model", model) == 0
    out, err = capsys.readouterr()
    return {entry["label"]: entry["probability"] for entry in json.loads(out)["predictions"]}, err


def code_blocks(path, *languages):
    tokens = MarkdownIt().parse(path.read_text(encoding="utf-8"))
    return [(token.info, token.content) for token in tokens if token.type == "fence" and token.info in languages]


def table_rows(text):
    """The cells of each row of the Markdown tables in a text, without the rules."""
    lines = [line for line in text.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]


def as_flags(kwargs):
    """Constructor arguments as --model-kwargs takes them."""
    return ["--model-kwargs", *(f"{key}={value!r}" for key, value in kwargs.items())]


def load(name, state_dict=None, file=None, **kwargs):
    """A narrow model with `pretrained=True`, from the given weights."""
    overlay = {"file": str(file)} if file else {"state_dict": state_dict}
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **NARROW | kwargs).eval()


def from_folder(folder, **kwargs):
    return timm.create_model(f"local-dir:{folder}", pretrained=True, **kwargs).eval()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def shots(root, objects, per_object, subfolders=False):
    """Nearly equal photos of each object, whose class is chance."""
    for number in range(objects):
        folder = Path(root, "ab"[number % 2], f"object {number}" if subfolders else "")
        folder.mkdir(parents=True, exist_ok=True)
        for shot in range(per_object):
            ImageEnhance.Brightness(photo(number)).enhance(1 + shot / 200).save(folder / f"{number}-{shot}.png")
    return Path(root)


def listed(split, copy="run-photos"):
    """The originals of the photos on one side of a run's copy."""
    with open(Path(copy, "originals.csv"), encoding="utf-8-sig") as file:
        return {row["original"] for row in csv.DictReader(file) if row["copy"].startswith(split)}


def checkpoint_of(config="run.yaml", folder=None, **flags):
    """An untrained model, saved as train.py would save that of this run, started with these flags."""
    run = yaml.safe_load(Path(config).read_text()) | flags
    model = timm.create_model(run["model"], num_classes=run["num_classes"], **run["model_kwargs"])
    return save_checkpoint(Path(folder or Path(run["output"], run["experiment"])), model, **run)
