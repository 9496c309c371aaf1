"""The photos of a run, with some held out of each class that has none to be scored on."""

from ...tools.config import Config
from ...tools.device import choose_device
from ...tools.load import Options, build_model, override, read_spec
from ...tools.load.override import WHOLE_PHOTO, starting_point
from ...tools.notes import note, some
from ...tools.photos.checks import CheckedPhotos, check_photos
from ...tools.photos.features import DEFAULT_MODEL, PhotoOutputs, pooled_features
from ...tools.photos.folders import Splits
from ...tools.photos.folds import TOO_FEW, check_the_model_is_not_the_cause, folds
from ...tools.photos.groups import group_photos
from ...tools.photos.record import Record
from ...tools.scoring.scores import shared_groups_sentence
from ...weights.read import WeightsError


def _features(device: str | None) -> PhotoOutputs:
    """Those that `fit` has by default, so that both guess the same groups."""
    spec = starting_point(read_spec(DEFAULT_MODEL, Options()), WHOLE_PHOTO)
    try:
        model = build_model(override(spec, Options()))
    except WeightsError as error:
        raise ValueError(
            f"{DEFAULT_MODEL} could not be downloaded. It groups photos by their looks, so a subfolder for each group "
            f"or a validation folder with every class avoids the need. {str(error).splitlines()[0]}"
        ) from error
    return pooled_features(model, choose_device(device))


def choose_photos(splits: Splits, record: Record, cfg: Config, device: str | None) -> CheckedPhotos:
    will_guess = not splits.validation and len(splits.groups()) < len(splits.train.files.photos)
    features = _features(device) if will_guess else None  # now, so that each photo is decoded once
    training, validation, left_out = check_photos(splits, record, cfg, features)
    if shared := splits.shared_groups():
        note("%s", shared_groups_sentence(shared))

    unscored = splits.train.classes.keys() - {photo.label for photo in validation}
    if not features and any(photo.label in unscored and not photo.group for photo in training):
        features = _features(device)
    groups = group_photos(training, features.of(training) if features else None)
    parts = folds(groups, record, unscored)
    held_out = set(parts[0]) if parts else set()
    if not validation and not held_out:
        check_the_model_is_not_the_cause(groups, unscored)
        raise ValueError(f"no photo can be held out: {TOO_FEW}")
    if held_out:
        how = "by your subfolders" if all(photo.group for photo in held_out) else "as far as their looks show them"
        note("held out %d of %d photos to score the run, and kept groups whole %s", len(held_out), len(training), how)
    if missing := unscored - {photo.label for photo in held_out}:
        note(
            "the score leaves out %s: a class needs a group to train on, and a new one to score", some(sorted(missing))
        )
    validation += [photo._replace(is_validation=True) for photo in sorted(held_out)]
    return CheckedPhotos([photo for photo in training if photo not in held_out], validation, left_out)
