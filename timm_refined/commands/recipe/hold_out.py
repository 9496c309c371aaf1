"""The photos of a run, with some held out of each class that has none to be scored on."""

from ...tools.config import Config
from ...tools.device import choose_device
from ...tools.load import Options, build_model, override, read_spec
from ...tools.load.override import WHOLE_PHOTO, starting_point
from ...tools.notes import note
from ...tools.photos.checks import CheckedPhotos, check_photos
from ...tools.photos.features import DEFAULT_MODEL, Features
from ...tools.photos.folders import Splits
from ...tools.photos.groups import THRESHOLD, check_some_are_scored, group_photos, hold_out
from ...tools.photos.record import Record
from ...weights.read import WeightsError

# Past so many photos, they are compared at half the size. That takes a third of the time, and needs another threshold.
MANY_PHOTOS, SMALL_SIZE, SMALL_THRESHOLD = 1000, (112, 112), 0.3


def _features(are_many: bool) -> Features:
    """Of the default pretrained model, which finds the look-alikes."""
    spec = starting_point(read_spec(DEFAULT_MODEL, Options()), WHOLE_PHOTO)
    try:
        model = build_model(override(spec, Options(size=SMALL_SIZE if are_many else None)))
    except WeightsError as error:
        raise ValueError(
            f"{DEFAULT_MODEL} could not be downloaded. It keeps look-alikes on one side when photos are held out, "
            f"so a validation folder with every class avoids the need. {str(error).splitlines()[0]}"
        ) from error
    return Features(model, choose_device(None))


def choose_photos(splits: Splits, record: Record, cfg: Config) -> CheckedPhotos:
    scored = splits.validation.classes if splits.validation else {}
    are_many = sum(len(paths) for name, paths in splits.train.classes.items() if name not in scored) > MANY_PHOTOS
    features = None if splits.validation else _features(are_many)  # now, so that each photo is decoded once
    training, validation, left_out = check_photos(splits, record, cfg, features)

    scored_classes = {photo.label for photo in validation}
    held_out = set()
    if unscored := [photo for photo in training if photo.label not in scored_classes]:
        features = features or _features(are_many)
        groups = group_photos(unscored, features.of(unscored), SMALL_THRESHOLD if are_many else THRESHOLD)
        held_out = set(hold_out(groups, record))
    check_some_are_scored(len(validation) + len(held_out), record)
    if held_out:
        note("held out %d of %d photos to score the run, keeping look-alikes together", len(held_out), len(unscored))
    validation += [photo._replace(is_validation=True) for photo in sorted(held_out)]
    return CheckedPhotos([photo for photo in training if photo not in held_out], validation, left_out)
