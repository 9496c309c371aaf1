"""Multinomial logistic regression on standardised features, as scikit-learn's with C=0.1."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...tools.photos.groups import standardise

C = 0.1  # the weight of the summed loss against half the squared weights
CURVATURE = 0.1  # of the loss near its optimum, as a share of that at the start. A poor value only costs steps.


def fit_head(features: Tensor, labels: Tensor, num_classes: int) -> tuple[Tensor, Tensor]:
    """The weight and the bias of a linear layer that takes the features as they are."""
    standard, mean, deviation = standardise(features)
    penalty = 1 / (C * len(features))
    # The solver works along the features' principal axes, each scaled to a like curvature. That has the same
    # optimum, and reaches it in a fraction of the steps.
    variances, axes = torch.linalg.eigh(standard.T @ standard / len(features))
    axes = axes / (variances.clamp_min(0) * CURVATURE / num_classes + penalty).sqrt()
    coordinates = torch.zeros(num_classes, features.shape[1], requires_grad=True)
    bias = torch.zeros(num_classes, requires_grad=True)
    solver = torch.optim.LBFGS([coordinates, bias], max_iter=1000, history_size=20, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        solver.zero_grad()
        weight = coordinates @ axes.T
        loss = F.cross_entropy(F.linear(standard, weight, bias), labels) + penalty / 2 * weight.square().sum()
        loss.backward()
        return loss

    solver.step(objective)
    weight = coordinates.detach() @ axes.T / deviation
    return weight, bias.detach() - weight @ mean
