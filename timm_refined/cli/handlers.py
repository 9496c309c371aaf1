"""Each handler calls its command, prints the result and returns the exit code, or else a script to run."""

import json
import os
import sys
import textwrap
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..commands.adapt.adapt import adapt as adapt_swin
from ..commands.evaluate import evaluate as evaluate_model
from ..commands.explain.figure import draw
from ..commands.explain.values import explain as explain_model
from ..commands.export.export import export as export_model
from ..commands.fit.fit import fit as fit_model
from ..commands.predict import each_prediction
from ..commands.publish.publish import publish as publish_model
from ..commands.recipe.choices import Choices
from ..commands.recipe.recipe import write_recipe
from ..commands.train.train import train_command
from ..recipes import recipes
from ..tools.classifier import Classifier
from ..tools.images import ImageError, open_image
from ..tools.load import Options
from ..tools.load.source import find_source, read_json
from ..tools.plotting import figure_class, legible, save_figure
from ..tools.scoring.scores import Evaluation
from ..tools.scripts import SCRIPTS, find_script
from ..tools.shell import import_flags, shell_line
from .console import printable, say
from .report import evaluation_lines

Script = AbstractContextManager[list[str]]  # it gives the path and the arguments of a script to run within it


def predict(paths: list[str], model: str, topk: int, as_json: bool, device: str | None, **options: Any) -> int:
    """Classify photos."""
    failures = []

    def report(error: ImageError) -> None:
        failures.append(error)
        say("error", printable(str(error)))

    for item in each_prediction(paths, model, topk, device, Options(**options), report):
        lines = [item["path"], *(f"  {each['probability']:6.1%}  {each['label']}" for each in item["predictions"])]
        tqdm.write(json.dumps(item) if as_json else "\n".join(map(printable, lines)))
        sys.stdout.flush()
    return 1 if failures else 0


def _print_score(evaluation: Evaluation, as_json: bool) -> None:
    print(json.dumps(asdict(evaluation)) if as_json else "\n".join(map(printable, evaluation_lines(evaluation))))


def fit(folder: str, out: Path, as_json: bool, **arguments: Any) -> int:
    """Make a classifier for photos that are sorted by class, and tell its score."""
    _print_score(fit_model(folder, out, **arguments), as_json)
    imports = import_flags(read_json(find_source(out))["architecture"])
    lines = [
        "",
        f"Wrote {out}. To classify a photo, or to export the model:",
        shell_line(["timm-refined", "predict", "PHOTO", "--model", out, *imports]),
        shell_line(["timm-refined", "export", out, "--out", "model.onnx", *imports]),
    ]
    print("\n".join(map(printable, lines)), file=sys.stderr if as_json else sys.stdout)
    return 0


def evaluate(folder: str, as_json: bool, **arguments: Any) -> int:
    """Score a model on photos that are sorted by class, and list its mistakes."""
    evaluation = evaluate_model(folder, **arguments)
    _print_score(evaluation, as_json)
    return 1 if evaluation.skipped else 0


def explain(image: str, model: str, out: Path, point: list[int] | None, device: str | None, **options: Any) -> int:
    """Draw what a model's new parts do with one photo."""
    figure_class()  # these checks fail before a model is downloaded
    photo = open_image(image, "RGBA", "ignored")
    if find_source(model).kind == "onnx":
        raise ValueError(f"an exported file cannot be explained; name the model that {model} came from")
    if out.exists() and out.samefile(image):
        raise ValueError(f"{out} is the photo itself; choose another --out")
    classifier = Classifier(model, device, Options(**options))
    pixels = classifier.prepare(photo)
    x, y = point or (pixels.shape[2] // 2, pixels.shape[1] // 2)
    explanation = explain_model(classifier.model, pixels[None].to(classifier.device), (x, y))

    lines = [classifier.model.pretrained_cfg["architecture"], ""]
    predictions = classifier.likeliest(explanation.output[0].cpu(), 3)
    labels = legible([each["label"] for each in predictions], 60)
    lines += [f"{each['probability']:.1%}  {labels[each['label']]}" for each in predictions]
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


def train(config: Path, flags: list[str]) -> Script:
    """Start timm's train.py on a config, with the device and the precision that suit this machine."""
    return train_command(config, flags)


def run(argv: list[str]) -> Script | int:
    """Run one of timm's scripts with our models registered."""
    if argv and os.path.isfile(argv[0]):
        return nullcontext(argv)
    if argv and argv[0] in SCRIPTS:
        return nullcontext([str(find_script(argv[0])), *argv[1:]])
    cause = f"{argv[0]}: no such script" if argv else "name a script"
    say("error", f"{cause}. Give a path, or one of {', '.join(SCRIPTS)}")
    return 2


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
