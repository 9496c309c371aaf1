"""Each command calls its tool, prints the result and returns the exit code."""

import json
import os
import runpy
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..recipes import recipes
from ..tools.adapt.adapt import adapt as adapt_swin
from ..tools.classifier import Classifier
from ..tools.evaluate.evaluate import evaluate as evaluate_model
from ..tools.explain.figure import draw
from ..tools.explain.values import explain as explain_model
from ..tools.export.export import export as export_model
from ..tools.images import ImageError, open_image
from ..tools.load import Options
from ..tools.load.source import find_source
from ..tools.photos import find_images
from ..tools.plotting import figure_class, save_figure
from ..tools.predict import likeliest
from ..tools.publish.publish import publish as publish_model
from ..tools.recipe.recipe import Choices, write_recipe
from .console import printable, say
from .report import evaluation_lines


def predict(paths: list[str], model: str, topk: int, as_json: bool, device: str | None, **options: Any) -> int:
    """Classify photos."""
    failures = []

    def report(error: ImageError) -> None:
        failures.append(error)
        say("error", printable(str(error)))

    photos = find_images(paths, report)
    if not photos:
        return 1
    classifier = Classifier(model, device, Options(**options))
    for path, logits in classifier.logits(photos, report):
        predictions = likeliest(classifier, logits, topk)
        if as_json:
            tqdm.write(json.dumps({"path": path, "predictions": predictions}))
        else:
            lines = [path, *(f"  {each['probability']:6.1%}  {each['label']}" for each in predictions)]
            tqdm.write("\n".join(map(printable, lines)))
        sys.stdout.flush()
    return 1 if failures else 0


def evaluate(folder: str, as_json: bool, **arguments: Any) -> int:
    """Score a model on photos that are sorted by class, and list its mistakes."""
    evaluation = evaluate_model(folder, **arguments)
    print(json.dumps(asdict(evaluation)) if as_json else "\n".join(map(printable, evaluation_lines(evaluation))))
    return 1 if evaluation.skipped else 0


def explain(image: str, model: str, out: Path, point: list[int] | None, device: str | None, **options: Any) -> int:
    """Draw what a model's new parts do with one photo."""
    figure_class()  # these checks fail before a model is downloaded
    open_image(image)
    if find_source(model).kind == "onnx":
        raise ValueError(f"an exported file cannot be explained; name the model that {model} came from")
    if out.exists() and out.samefile(image):
        raise ValueError(f"{out} is the photo itself; choose another --out")
    classifier = Classifier(model, device, Options(**options))
    pixels = classifier.read(image)
    x, y = point or (pixels.shape[2] // 2, pixels.shape[1] // 2)
    explanation = explain_model(classifier.model, pixels[None].to(classifier.device), (x, y))

    lines = [classifier.model.pretrained_cfg["architecture"], ""]
    for each in likeliest(classifier, explanation.output[0].cpu(), 3):
        lines.append(printable(f"{each['probability']:.1%}  {each['label']}"))
    caption = "\n".join(textwrap.fill(line, 28, subsequent_indent="    ", max_lines=3) for line in lines)
    save_figure(draw(classifier.model, pixels, explanation, caption), out)
    print(printable(f"Wrote {out}"))
    return 0


def recipe(name: str | None, out: Path | None, **run: Any) -> int:
    """Write a config for timm's train.py -c, or list them."""
    if name:
        text, summary = write_recipe(name, out, Choices(**run))
        for line in summary:
            print(printable(line), file=sys.stderr)
        if not out:
            print(text, end="")
    elif out or any(run.values()):
        raise ValueError(f"name a recipe: {', '.join(recipes())}")
    else:
        for each, text in recipes().items():
            print(f"{each:22}{text.splitlines()[0].removeprefix('# ')}")
    return 0


def run(argv: list[str]) -> int:
    """Run one of timm's scripts with our models registered."""
    if not argv or not os.path.isfile(argv[0]):
        cause = f"{argv[0]}: no such script" if argv else "name a script, such as train.py"
        say("error", f"{cause}. timm's package lacks its scripts; docs/training.md says how to download them.")
        return 2
    sys.argv = argv
    sys.path.insert(0, os.path.dirname(os.path.realpath(argv[0])))  # as `python SCRIPT` does
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except RuntimeError as error:
        if not str(error).startswith("Unknown model ("):
            raise
        say("error", f"{error}. If it is a variant of yours, put --import MODULE before the script's name")
        return 1
    return 0


def adapt(out: str, **arguments: Any) -> int:
    """Convert a Swin to one of our models, and fit it to that Swin on unlabelled images."""
    print(f"Against the source: {adapt_swin(out=out, **arguments)}.")
    print(printable(f"Load it with timm.create_model({'local-dir:' + out!r}, pretrained=True)."))
    return 0


def publish(out: str, **arguments: Any) -> int:
    """Turn a trained model into a model folder, and upload it if asked."""
    url = publish_model(out=out, **arguments)
    print(printable(f"Wrote {out} and uploaded it to {url}" if url else f"Wrote {out}"))
    return 0


def export(out: str, **arguments: Any) -> int:
    """Write a model as one ONNX file, with its class names and preprocessing."""
    report = export_model(out=out, progress=lambda step: say("export", step), **arguments)
    print(f"onnxruntime against PyTorch: {report}.")
    print(printable(f"Wrote {out} ({os.path.getsize(out) / 1e6:.1f} MB)"))
    return 0
