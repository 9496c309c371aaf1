"""From class folders to a model folder and its score, in one pass of a pretrained model over the photos."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from timm.models import get_model_args
from torch import nn
from tqdm import tqdm

from ...tools.device import choose_device
from ...tools.load import Options, build_model, loading, override, read_spec
from ...tools.load.build import write_config
from ...tools.load.labels import named
from ...tools.load.override import WHOLE_PHOTO, starting_point
from ...tools.load.spec import ModelSpec
from ...tools.outputs import class_names
from ...tools.photos.checks import Photo, check_photos, inherited_record
from ...tools.photos.features import DEFAULT_MODEL, Features
from ...tools.photos.folders import check_outside, in_timms_order, read_splits
from ...tools.photos.groups import check_some_are_scored, folds, group_photos
from ...tools.save.card import model_card
from ...tools.save.folder import check_named, check_output_dir, inherit_from_earlier_model, write_folder
from ...tools.scoring.figure import check_plot, save_plot
from ...tools.scoring.scores import Evaluation, outcome_of, score
from .head import fit_head


@dataclass(frozen=True)
class FitResult(Evaluation):
    cross_validated: bool  # or else scored on the validation folder
    groups: int  # of look-alikes, among the training photos


def _with_new_head(spec: ModelSpec, classes: list[str]) -> Any:
    model = build_model(spec)
    check_named(model)
    model.reset_classifier(len(classes))
    head = model.get_classifier()
    if not isinstance(head, nn.Linear) or head.bias is None or get_model_args(model).get("global_pool") == "":
        raise ValueError(f"{spec.name} has no linear head on pooled features; choose another --model")
    write_config(model, spec.with_new_head(named(classes)))
    return model.eval()


def _head(features: Features, photos: list[Photo], classes: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
    index_of = {name: index for index, name in enumerate(classes)}
    return fit_head(features.of(photos), torch.tensor([index_of[photo.label] for photo in photos]), len(classes))


def fit(
    folder: str | Path,
    out: str | Path,
    model: str | Path | nn.Module = DEFAULT_MODEL,
    *,
    plot: str | Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    **options: Any,
) -> FitResult:
    """Give a pretrained model a new head for the classes of some photos, save it, and return its score.

    The score is on the validation folder. Without one it is cross-validated, with look-alikes kept in one fold.

    Args:
        folder: It has a folder of photos for each class, or `train` and `validation`, which each have those.
        out: The model folder to write.
        model: A timm name, a model folder, a checkpoint of train.py, or a timm model, which is left as it is.
        plot: A picture to write, with the confusion matrix and the worst mistakes.
        overwrite: Whether a model folder at `out` may be replaced.
        device: Where the model runs. The default is a GPU where there is one.
        options: What the source does not say, or another `size`. See `tools.load.Options`.
    """
    out, given = Path(out), Options(**options)
    given.refuse("the folders name the classes", "labels", "class_map", "data_dir")
    splits = read_splits(Path(folder))
    check_outside(out, splits)
    check_output_dir(out, overwrite, model)
    if plot:
        check_plot(Path(plot), splits)
    classes = in_timms_order(splits.train.classes)
    with loading(model):
        spec = override(starting_point(read_spec(model, given), WHOLE_PHOTO), given)
        network = _with_new_head(spec, classes)
    inherit_from_earlier_model(network, out)
    record = inherited_record(model, spec.labels, classes)

    features = Features(network, choose_device(device))
    photos = check_photos(splits, record, network.pretrained_cfg, features)
    groups = group_photos(photos.training, features.of(photos.training))
    parts = [photos.validation] if photos.validation else folds(groups, record)
    check_some_are_scored(len(parts), record)

    head, outcomes = _head(features, photos.training, classes), []
    for part in tqdm(parts, "scoring", leave=False, disable=None):
        in_part = set(part)
        others = [photo for photo in photos.training if photo not in in_part]
        judge = head if photos.validation else _head(features, others, classes)
        for photo, logits in zip(part, F.linear(features.of(part), *judge), strict=True):
            outcomes.append(outcome_of(photo.path, classes.index(photo.label), logits))
    grouped = f"{len(photos.training):,} training photos form {len(groups):,} groups of look-alikes"
    if photos.validation:
        method = f"Scored on the validation folder. The {grouped}."
    else:
        method = f"Cross-validated in {len(parts)} folds: the {grouped}, and no head is scored on a group that it saw."
    evaluation = score(outcomes, class_names(network.pretrained_cfg), photos.left_out, method)

    network.cpu().get_classifier().load_state_dict({"weight": head[0], "bias": head[1]})
    description = (
        f"A head that timm-refined fit solved on frozen features. Accuracy {evaluation.accuracy:.1%}. {method}"
    )
    network.pretrained_cfg["description"] = description
    check_output_dir(out, overwrite)  # time has passed
    write_folder(network, out, model_card(network, out), record | {photo.digest for photo in photos.training})
    if plot:
        save_plot(evaluation, Path(plot))
    return FitResult(**vars(evaluation), cross_validated=not photos.validation, groups=len(groups))
