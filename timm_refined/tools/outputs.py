"""What a model's outputs mean, and comparing two models'."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from .config import PREPROCESSING, Config, image_mode, notes_of, transparency

# Each activation, with the task that our notes record for it, and with transformers' `problem_type`.
TASKS = {"softmax": None, "sigmoid": "multilabel", "none": "regression"}
PROBLEM_TYPES = {
    "softmax": "single_label_classification",
    "sigmoid": "multi_label_classification",
    "none": "regression",
}
NOT_FINITE = "the model's outputs are NaN or infinite"


def task_of_problem(problem_type: object) -> str | None:
    for kind, known in PROBLEM_TYPES.items():
        if known == problem_type:
            return TASKS[kind]
    raise ValueError(f"the problem_type {problem_type!r} is not one that we know")


def activation(cfg: Config) -> str:
    """A "softmax" over the classes, a "sigmoid" for each, or "none" for features and for a regression."""
    task = notes_of(cfg).get("task")
    if cfg["num_classes"] == 0 or task == TASKS["none"]:
        return "none"
    if cfg["num_classes"] == 1 or task == TASKS["sigmoid"]:  # a softmax over one output would always be 1
        return "sigmoid"
    return "softmax"


def threshold(cfg: Config) -> float | None:
    """The probability from which a multi-label run counted a label as present."""
    value = notes_of(cfg).get("multilabel_threshold")
    return float(value) if value and activation(cfg) == "sigmoid" else None


def class_names(cfg: Config) -> list[str]:
    """As they are shown: by their descriptions if they have any, and as numbers if they have no names."""
    descriptions = cfg.get("label_descriptions") or {}
    return [str(descriptions.get(name, name)) for name in cfg.get("label_names") or range(cfg["num_classes"])]


def has_class_names(cfg: Config) -> bool:
    """Whether the classes have names that are more than their numbers, which transformers writes as LABEL_0."""
    return any(name not in (str(index), f"LABEL_{index}") for index, name in enumerate(cfg.get("label_names") or []))


def usage(cfg: Config) -> dict[str, Any]:
    """All that a program needs to feed the model and to read its outputs, but for the class names."""
    return {key: cfg[key] for key in PREPROCESSING} | {
        "image_mode": image_mode(cfg),
        "transparency": transparency(cfg),
        "activation": activation(cfg),
        "threshold": threshold(cfg),
    }


def check_pooled(outputs: Tensor) -> None:
    if outputs.dim() != 2:
        raise ValueError('the model gives a result for each position, as with global_pool="". Build it with a pooling')


def kl_divergence(reference: Tensor, logits: Tensor, activation: str = "softmax") -> Tensor:
    """KL(reference, logits), averaged over a batch, and with a sigmoid over the labels too."""
    if activation == "sigmoid":  # each label is a choice of two
        reference = F.pad(reference.reshape(-1, 1), (0, 1))
        logits = F.pad(logits.reshape(-1, 1), (0, 1))
    return F.kl_div(logits.log_softmax(1), reference.log_softmax(1), log_target=True, reduction="batchmean")
