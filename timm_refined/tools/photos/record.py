"""The record of the photos that a model has trained on: their digests, in one file beside its weights.

It is neither uploaded nor exported, since it would tell a stranger whether a photo was used.
"""

import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from timm.utils import load_checkpoint_metadata

from ...weights.read import STANDARD_NAMES
from ..files import write_whole
from ..load.checkpoint import is_run
from ..load.source import find_source
from ..load.spec import Format, ModelSpec
from ..notes import note
from ..outputs import has_class_names
from .folders import class_name
from .photo import DIGEST

Record = frozenset[str]
RECORD = "trained-on.txt"
UNKNOWN = "unknown"  # in a record, it stands for photos that nobody recorded
_HEADER = "# timm_refined record, format {}: digests of the photos that this model trained on. Keep it private."


def output_folder(args: dict[str, Any]) -> Path:
    """Of a run with these arguments of train.py."""
    return Path(args.get("output") or "output/train", str(args.get("experiment") or ""))


def resumes_itself(args: dict[str, Any]) -> bool:
    resume = args.get("resume")
    return bool(resume) and (resume == "auto" or Path(str(resume)).parent.resolve() == output_folder(args).resolve())


def starting_weights(args: dict[str, Any]) -> list[str]:
    """The other models that a run learns from."""
    starts = [args.get("initial_checkpoint"), args.get("kd_model_name")]
    if args.get("pretrained"):
        starts.append(args.get("pretrained_path") or args.get("model"))
        for given in (args, args.get("model_kwargs") or {}):
            overlay = given.get("pretrained_cfg_overlay") or {}
            starts += [overlay.get("file"), overlay.get("url"), overlay.get("hf_hub_id")]
    if not resumes_itself(args):
        starts.append(args.get("resume"))
    return [str(start) for start in starts if start]


def run_of(args: dict[str, Any]) -> dict[str, Any]:
    """What decides the photos that a run's model has seen. Its record states this, and its checkpoints must agree."""
    folder = Path(args.get("data_dir") or args.get("data") or "", args.get("train_split", "train"))
    starts = [Path(start).as_posix() for start in starting_weights(args)]
    return {"data folder": f"{args.get('dataset') or ''}{folder.as_posix()}", "starting weights": starts}


def read_record_file(file: Path) -> tuple[Record, dict[str, Any]]:
    """The digests, and the run that they are for. A model folder's record states no run, and nor does format 1."""
    header, *lines = file.read_text(encoding="utf-8-sig", errors="replace").strip().split("\n")
    with suppress(ValueError):
        run = json.loads(lines.pop(0)) if lines and lines[0].startswith("{") else {}
        digests = frozenset(" ".join(lines).split())
        is_ours = header.strip() in (_HEADER.format(1), _HEADER.format(2))
        if is_ours and all(re.fullmatch(f"{DIGEST}|{UNKNOWN}", digest) for digest in digests):
            return digests, run
    raise ValueError(f"{file} is damaged, or needs a later timm_refined; restore it, or delete it")


def _run_in(checkpoint: Path) -> dict[str, Any]:
    try:
        saved = load_checkpoint_metadata(checkpoint)
    except Exception:  # zip and pickle share no base class. Loading the model will say what is wrong.
        saved = None
    return run_of(vars(saved["args"]) if is_run(saved) else {})


def read_record(model: object) -> Record:
    """That of a model folder, or of a checkpoint in the folder of its run. Any other model's photos are unknown."""
    if not isinstance(model, str | Path):
        return frozenset([UNKNOWN])
    source = find_source(model)
    path = Path(source.location)
    is_checkpoint = source.kind == "file" and path.name.endswith(".pth.tar")
    lies_beside_it = is_checkpoint or (source.kind == "file" and path.name in STANDARD_NAMES)
    file = path.with_name(RECORD) if lies_beside_it else path / RECORD
    if not (lies_beside_it or source.kind == "local-dir") or not file.exists():
        return frozenset([UNKNOWN])
    record, stated = read_record_file(file)
    actual = _run_in(path) if is_checkpoint else {}
    if differences := [key for key in actual | stated if actual.get(key) != stated.get(key)]:
        note("%s does not state the %s of %s, so it may lack photos", file, " and the ".join(differences), path.name)
        return record | {UNKNOWN}
    return record


def inherited_record(model: object, spec: ModelSpec | None, classes: Collection[str]) -> Record:
    """The photos that a model to start from has seen. Unknown ones count, unless it was made for another task."""
    if spec and spec.format is Format.NAME and spec.origin.get("tag"):  # published weights
        return Record()
    record, labels = read_record(model), spec.labels if spec else {}
    if has_class_names(labels) and {class_name(str(name)) for name in labels["label_names"]}.isdisjoint(classes):
        return record - {UNKNOWN}
    if UNKNOWN in record:
        name = model if isinstance(model, str | Path) else "the model to start from"
        note("%s has no whole record of its photos, so a score is true only if these are new to it", name)
    return record


def write_record(folder: Path, record: Iterable[str], run: dict[str, Any] | None = None) -> None:
    lines = [_HEADER.format(2), *([json.dumps(run)] if run else []), *sorted(record), ""]
    write_whole(folder / RECORD, "\n".join(lines).encode())
