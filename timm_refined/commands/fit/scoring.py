"""Solving the head, scoring it, and saying what that score rests on."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from ...tools.notes import some
from ...tools.photos.checks import CheckedPhotos, in_words
from ...tools.photos.features import PhotoOutputs
from ...tools.photos.folds import TOO_FEW, check_the_model_is_not_the_cause, folds
from ...tools.photos.groups import Group, group_photos, near_copies
from ...tools.photos.photo import Photo
from ...tools.photos.record import Record
from ...tools.scoring.scores import Evaluation, Outcome, accuracy_of, score, shared_groups_sentence
from .head import fit_head


@dataclass(frozen=True)
class FitResult(Evaluation):
    cross_validated: bool  # or else scored on the validation folder
    groups: int  # among the training photos
    near_copies: int = 0  # validation photos that nearly equal a training photo
    accuracy_without_near_copies: float | None = None  # if there are any, and others too


def _where_groups_came_from(groups: list[Group], side: str) -> str:
    named = sum(bool(group[0].group) for group in groups)
    start = f"The {sum(map(len, groups)):,} {side} photos form {len(groups):,} groups"
    if named == len(groups):
        return f"{start}, which are your subfolders."
    which = f"{named:,} are your subfolders, and the others are" if named else "these are only"
    return f"{start}: {which} guessed from their looks, and subfolders (CLASS/GROUP/) replace the guess."


class Scorer:
    """`classes` are the names of the folders, and `names` those that a report shows."""

    def __init__(self, photos: CheckedPhotos, features: PhotoOutputs, classes: list[str], names: list[str]) -> None:
        self.photos, self.features, self.names = photos, features, names
        self.index_of = {label: index for index, label in enumerate(classes)}
        self.all_photos = sorted(photos.training + photos.validation)
        self.groups = group_photos(self.all_photos, features.of(self.all_photos))
        self.group_of = {photo: index for index, group in enumerate(self.groups) for photo in group}
        self.head = self._solve(photos.training)

    def _solve(self, photos: list[Photo]) -> tuple[Tensor, Tensor]:
        labels = torch.tensor([self.index_of[photo.label] for photo in photos])
        return fit_head(self.features.of(photos), labels, len(self.names))

    def _outcomes(self, photos: list[Photo], head: tuple[Tensor, Tensor]) -> list[Outcome]:
        probabilities, answers = F.linear(self.features.of(photos), *head).softmax(1).max(1)
        return [
            Outcome(str(photo.path), self.index_of[photo.label], answer, probability, self.group_of[photo])
            for photo, answer, probability in zip(photos, answers.tolist(), probabilities.tolist(), strict=True)
        ]

    def _evaluation(self, outcomes: list[Outcome], sentences: list[str]) -> Evaluation:
        scored = [self.names[index] for index in sorted({outcome.label for outcome in outcomes})]
        if 0 < len(scored) < len(self.names):
            sentences.append(f"Only these classes had new groups to score: {some(scored)}.")
        return score(outcomes, self.names, in_words(self.photos.left_out), " ".join(filter(None, sentences)))

    def cross_validated(self, record: Record) -> FitResult:
        training, parts = self.photos.training, folds(self.groups, record, self.index_of)
        if not parts:
            check_the_model_is_not_the_cause(self.groups, self.index_of)
        outcomes = []
        for part in tqdm(parts, "scoring", leave=False, disable=None):
            in_part = set(part)
            outcomes += self._outcomes(part, self._solve([photo for photo in training if photo not in in_part]))
        how = f"Cross-validated in {len(parts)} folds, with each group in one." if parts else f"No score: {TOO_FEW}."
        sentences = [how, _where_groups_came_from(self.groups, "training")]
        if seen := sum(len(group) for group in self.groups if any(photo.digests & record for photo in group)):
            cause = "the model to start from has trained on them or on their groups"
            sentences.append(f"{seen:,} of them are not scored, since {cause}.")
        return FitResult(**vars(self._evaluation(outcomes, sentences)), cross_validated=True, groups=len(self.groups))

    def on_validation(self, shared_groups: list[str]) -> FitResult:
        validation = self.photos.validation
        outcomes = self._outcomes(validation, self.head)
        groups = [[photo for photo in group if photo.is_validation] for group in self.groups]
        sentences = ["Scored on the validation folder.", _where_groups_came_from([*filter(None, groups)], "validation")]
        copies, accuracy = near_copies(self.all_photos, self.features.of(self.all_photos)), None
        if copies:
            accuracy = accuracy_of(
                [each for photo, each in zip(validation, outcomes, strict=True) if photo not in copies]
            )
            sentences.append(f"Of those photos, {len(copies):,} look like near copies of training photos.")
            sentences.append("No other is left to score." if accuracy is None else f"The others score {accuracy:.1%}.")
        return FitResult(
            **vars(self._evaluation(outcomes, [*sentences, shared_groups_sentence(shared_groups)])),
            cross_validated=False,
            groups=len({self.group_of[photo] for photo in self.photos.training}),
            near_copies=len(copies),
            accuracy_without_near_copies=accuracy,
        )
