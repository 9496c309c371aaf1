"""The arguments of each command. Their names are those of the parameters of its function in `handlers`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from timm.utils import ParseKwargs

from .. import __version__
from ..commands.adapt.adapt import EPOCHS, MAX_IMAGES
from ..commands.predict import IMAGENET_MODEL
from ..recipes import recipes
from ..tools.photos.features import DEFAULT_MODEL
from . import handlers

_SOURCES = "a timm name, hf-hub:USER/NAME, a model folder or a checkpoint of train.py"
_DEVICE = "such as cpu, cuda or mps (default: a GPU where there is one)"
_PHOTOS = "a folder with CLASS/ or CLASS/GROUP/, which may lie in train/ and validation/"
Add = Callable[..., Any]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def _assignment(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    return text


def _model_kwargs(add: Add, hint: str) -> None:
    add("--model-kwargs", nargs="+", type=_assignment, action=ParseKwargs, metavar="KEY=VALUE", help=hint)


def _label_options(add: Add) -> None:
    add("--class-map", metavar="FILE", help="the class names, as train.py takes them")
    add("--data-dir", metavar="DIR", help="the training photos, whose folders name the classes")


def _load_options(add: Add) -> None:
    add("--base", metavar="MODEL", help="the model that the run started from, or that bare weights belong to")
    add("--size", nargs=2, type=_positive, metavar=("H", "W"), help="of the input")
    add("--mean", nargs="+", type=float, help="one value, or one a channel")
    add("--std", nargs="+", type=float, help="one value, or one a channel")
    add("--crop-pct", type=float, metavar="SHARE", help="of the scaled photo, which the model sees")
    add("--interpolation", metavar="NAME", help="such as bicubic")
    add("--transparency", choices=("white", "ignored"), help="what becomes of transparent pixels")


def _predict(add: Add) -> None:
    add("paths", nargs="+", metavar="PATH", help="photos, and folders to search for them")
    add("--model", default=IMAGENET_MODEL, help=f"an export, {_SOURCES} (default: %(default)s)")
    add("--topk", type=_positive, default=5, metavar="K", help="classes an image (default: %(default)s)")
    add("--json", dest="as_json", action="store_true", help="print one line of JSON an image")
    add("--device", help=_DEVICE)


def _scoring(add: Add) -> None:
    add("folder", metavar="PHOTOS", help=_PHOTOS)
    add("--json", dest="as_json", action="store_true", help="print one JSON object, with every class and mistake")
    add("--plot", metavar="FILE.png", help="draw the confusion matrix and the worst mistakes")
    add("--device", help=_DEVICE)


def _fit(add: Add) -> None:
    add("--out", required=True, type=Path, metavar="DIR", help="the model folder to write")
    add("--model", default=DEFAULT_MODEL, help=f"{_SOURCES} (default: %(default)s)")
    add("--overwrite", action="store_true", help="replace a model folder at --out")
    _scoring(add)


def _evaluate(add: Add) -> None:
    add("--model", required=True, help=f"an export, {_SOURCES}")
    _scoring(add)


def _explain(add: Add) -> None:
    add("image", metavar="IMAGE")
    add("--model", default="refined_tiny.swin_in1k", help=f"{_SOURCES} (default: %(default)s)")
    add("--out", required=True, type=Path, metavar="FILE.png", help="the figure; .jpg, .pdf and .svg work too")
    add("--point", nargs=2, type=int, metavar=("X", "Y"), help="a pixel of the crop (default: its centre)")
    add("--device", help=_DEVICE)


def _recipe(add: Add) -> None:
    add("name", nargs="?", choices=list(recipes()), metavar="NAME", help="leave out to list the names")
    add("--out", type=Path, metavar="FILE.yaml", help="write it there, in place of printing it")
    add("--model", help=f"{_SOURCES} (default: the recipe's)")
    _model_kwargs(add, "its arguments, as in train.py")
    add("--data-dir", type=Path, metavar="PHOTOS", help=_PHOTOS)
    add("--class-map", type=Path, metavar="FILE", help="for a benchmark: the folders to train on, one a line")
    add("--prepare", type=Path, metavar="DIR", help="for the run's copy of the photos (default: FILE-photos)")
    add("--size", nargs=2, type=_positive, metavar=("H", "W"), help="of the input (default: the model's own)")
    add("--epochs", type=_positive, metavar="N", help="the length of the run (default: fitted to the photos)")
    add("--no-flips", action="store_true", help="never mirror a photo, as for left and right arrows")
    add("--device", help=f"where photos are grouped by their looks, {_DEVICE}")


def _train(add: Add) -> None:
    add("config", type=Path, metavar="FILE.yaml", help="as `recipe` writes it")
    add("flags", nargs=argparse.REMAINDER, metavar="FLAGS", help="passed on to train.py")


def _run(add: Add) -> None:
    # One argument for both, so that argparse takes nothing out of the script's, not even `--`.
    add("argv", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS ...]", help="the script, and what is passed on to it")


def _adapt(add: Add) -> None:
    add("--model", required=True, metavar="NAME", help="one of our models, or a variant")
    add("--images", required=True, metavar="DIR", help="photos; a tenth is held back for the report")
    add("--out", required=True, metavar="DIR", help="the model folder to write")
    add("--source", metavar="SWIN", help="a timm name, Hub id, file or folder (default: pretrained=True's Swin)")
    _model_kwargs(add, "as in train.py")
    add("--epochs", type=_positive, default=EPOCHS, metavar="N", help="passes of a distillation (default: %(default)s)")
    add("--max-images", type=_positive, default=MAX_IMAGES, metavar="N", help="sample size (default: %(default)s)")
    add("--seed", type=int, default=0, metavar="N", help="decides the sample and its crops (default: %(default)s)")
    add("--amp", action="store_true", help="distil in bfloat16, which is faster where the hardware has it")
    add("--overwrite", action="store_true", help="replace a model folder at --out")
    add("--device", help=_DEVICE)


def _publish(add: Add) -> None:
    add("checkpoint", metavar="SOURCE", help="a checkpoint of train.py, a model folder, or bare weights")
    add("--out", required=True, metavar="DIR", help="the model folder to write")
    add("--model", metavar="NAME", help="the model that bare weights belong to")
    _model_kwargs(add, "its arguments")
    add("--repo", metavar="USER/NAME", help="upload the folder to this Hugging Face repository")
    add("--private", action="store_true", help="make that repository private")
    add("--license", metavar="ID", help="the licence of the weights, by the Hub's name for it, such as mit")
    add("--overwrite", action="store_true", help="replace a model at --out or in --repo")


def _export(add: Add) -> None:
    add("model", metavar="MODEL", help=_SOURCES)
    add("--out", required=True, metavar="FILE.onnx", help="the file to write")
    add("--int8", action="store_true", help="quantise the weights: a quarter of the size, and faster on a CPU")


_COMMANDS: dict[Callable[..., Any], Callable[[Add], None]] = {
    handlers.fit: _fit,
    handlers.predict: _predict,
    handlers.evaluate: _evaluate,
    handlers.explain: _explain,
    handlers.recipe: _recipe,
    handlers.train: _train,
    handlers.run: _run,
    handlers.adapt: _adapt,
    handlers.publish: _publish,
    handlers.export: _export,
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="timm-refined", description="The Refined Transformer and WINter-ViT.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command, add_arguments in _COMMANDS.items():
        subparser = subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(command=command)
        hint = "a module or a .py file that registers a model of yours"
        subparser.add_argument("--import", dest="modules", action="append", default=[], metavar="MODULE", help=hint)
        subparser.add_argument("--debug", action="store_true", help="show the traceback of an error")
        add_arguments(subparser.add_argument)
        if command not in (handlers.recipe, handlers.train, handlers.run):
            add = subparser.add_argument_group("what the model's file does not say").add_argument
            if command is not handlers.fit:  # whose folders name the classes
                _label_options(add)
            _load_options(add)
    return parser
