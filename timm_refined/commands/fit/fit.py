"""From class folders to a model folder and its score, in one pass of a pretrained model over the photos."""

from pathlib import Path
from typing import Any

import torch
from timm.models import get_model_args
from torch import nn

from ...tools.device import choose_device
from ...tools.load import Options, build_model, loading, override, read_spec
from ...tools.load.build import write_config
from ...tools.load.labels import named
from ...tools.load.override import WHOLE_PHOTO, starting_point
from ...tools.load.spec import ModelSpec
from ...tools.notes import note
from ...tools.outputs import class_names
from ...tools.photos.checks import check_photos
from ...tools.photos.features import DEFAULT_MODEL, pooled_features
from ...tools.photos.folders import check_outside, in_timms_order, read_splits
from ...tools.photos.record import inherited_record
from ...tools.save.card import model_card
from ...tools.save.folder import check_named, check_output_dir, inherit_from_earlier_model, write_folder
from ...tools.scoring.figure import check_plot, save_plot
from ...weights.calibrate import smooth_noise
from .scoring import FitResult, Scorer


@torch.no_grad()
def _gives_its_heads_logits(model: Any) -> bool:
    """Whether the model's output is that of its head on the pooled features. VOLO adds that of a second head."""
    head, (channels, *size) = model.get_classifier(), model.pretrained_cfg["input_size"]
    if not isinstance(head, nn.Linear) or head.bias is None or get_model_args(model).get("global_pool") == "":
        return False
    head.weight.normal_()  # which may start at zero
    photo = smooth_noise(1, channels, (size[0], size[1]))
    expected, logits = head(model.forward_head(model.forward_features(photo), pre_logits=True)), model(photo)
    return logits.shape == expected.shape and torch.allclose(logits, expected, rtol=1e-4, atol=1e-4)


def _with_new_head(spec: ModelSpec, classes: list[str]) -> Any:
    model = build_model(spec)
    check_named(model)
    model.reset_classifier(len(classes))
    write_config(model, spec.with_new_head(named(classes)))
    if not _gives_its_heads_logits(model.eval()):
        raise ValueError(f"{spec.name} has no linear head that alone gives its logits; choose another --model")
    return model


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

    The score is on the validation folder. Without one it is cross-validated, with each group kept in one fold.

    Args:
        folder: It has a folder of photos for each class, or `train` and `validation`, which each have those.
            A subfolder of a class is a group, such as one patient. Other photos are grouped by their looks.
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
    record = inherited_record(model, spec, classes)

    features = pooled_features(network, choose_device(device))
    photos = check_photos(splits, record, network.pretrained_cfg, features)
    scorer = Scorer(photos, features, classes, class_names(network.pretrained_cfg))
    result = scorer.on_validation(splits.shared_groups()) if photos.validation else scorer.cross_validated(record)

    weight, bias = scorer.head
    network.cpu().get_classifier().load_state_dict({"weight": weight, "bias": bias})
    accuracy = "" if result.accuracy is None else f" Accuracy {result.accuracy:.1%}."
    description = f"A head that timm-refined fit solved on frozen features.{accuracy} {result.method}"
    network.pretrained_cfg["description"] = description
    check_output_dir(out, overwrite)  # time has passed
    write_folder(network, out, model_card(network, out), record.union(*(photo.digests for photo in photos.training)))
    if plot and result.photos:
        save_plot(result, Path(plot))
    elif plot:
        note("%s was not drawn, since there is no score", plot)
    return result
