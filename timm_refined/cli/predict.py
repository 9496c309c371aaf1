"""Classify photos."""

import argparse
import json
import sys
from typing import Any

import torch
from tqdm import tqdm

from ..images import ImageError, find_images
from .classifier import DEFAULT_MODEL, Classifier
from .console import positive, printable, say, with_messages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="photos, and folders to search for them")
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        metavar="NAME",
        help="any timm name, hf-hub:USER/NAME or local-dir:DIR (default: %(default)s)",
    )
    parser.add_argument("--topk", type=positive, default=5, metavar="K", help="classes an image (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print one line of JSON an image")


def _as_json(path: str, predictions: list[dict[str, Any]]) -> str:
    return json.dumps({"path": path, "predictions": predictions})


def _as_text(path: str, predictions: list[dict[str, Any]]) -> str:
    return "\n".join(map(printable, [path, *(f"  {p['probability']:6.1%}  {p['label']}" for p in predictions)]))


@with_messages
def execute(args: argparse.Namespace) -> int:
    failures = 0

    def report(error: ImageError) -> None:
        nonlocal failures
        failures += 1
        say("error", printable(str(error)))

    paths = find_images(args.paths, report)
    if not paths:
        return 1
    classifier = Classifier(args.model)
    batch_size = 8 if classifier.device.type == "cpu" else 32
    render = _as_json if args.json else _as_text
    with tqdm(total=len(paths), unit="image", leave=False, disable=None) as progress, torch.inference_mode():
        for start in range(0, len(paths), batch_size):
            batch, readable, images = paths[start : start + batch_size], [], []
            for path in batch:
                try:
                    images.append(classifier.read(path))
                    readable.append(path)
                except ImageError as error:
                    report(error)
            if images:
                logits = classifier.model(torch.stack(images).to(classifier.device)).cpu()
                for path, row in zip(readable, logits, strict=True):
                    tqdm.write(render(path, classifier.top(row, args.topk)))
                sys.stdout.flush()
            progress.update(len(batch))
    return 1 if failures else 0
