"""Distilling a Swin into the Refined Transformer that was converted from it."""

import math
import random
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...tools.outputs import activation, kl_divergence
from ...weights.layouts import Weights
from ...weights.parts import part_of
from .progress import Progress
from .sample import BATCH_SIZE, batches

LEARNING_RATE = 2e-3
TEMPERATURE = 2.0
CROP_AND_FLIP: dict[str, Any] = {"is_training": True, "scale": (0.4, 1.0), "color_jitter": None}


class Phase(NamedTuple):
    stage_weight: float
    logit_weight: float


# First the features, whose many tokens give a steady gradient. Then the logits, which give a noisy one.
PHASES = (Phase(stage_weight=2.0, logit_weight=0.5), Phase(stage_weight=0.5, logit_weight=4.0))
FIRST_PHASE_SHARE = 0.6  # of all passes


def _cosine_loss(features: Tensor, target: Tensor, dim: int) -> Tensor:
    # By direction, because a few huge activations in Swin's third stage would dominate a squared error.
    return 2 * (1 - F.cosine_similarity(features, target, dim=dim)).mean()


def _outputs(model: Any, images: Tensor, amp: bool) -> tuple[Tensor, list[Tensor], Tensor]:
    """The last map (NHWC, after the norm), those of the stages before it (NCHW), and the logits."""
    with torch.autocast(images.device.type, torch.bfloat16) if amp else nullcontext():
        last_map, stages = model.forward_intermediates(images)
        logits = model.forward_head(last_map)
    return last_map.float(), [stage.float() for stage in stages[:-1]], logits.float()


def _loss(student: Any, teacher: Any, images: Tensor, phase: Phase, amp: bool) -> Tensor:
    with torch.no_grad():
        target_map, target_stages, target_logits = _outputs(teacher, images, amp)
    last_map, stages, logits = _outputs(student, images, amp)
    loss = _cosine_loss(last_map, target_map, dim=3)
    for stage, target in zip(stages, target_stages, strict=True):
        loss = loss + phase.stage_weight * _cosine_loss(stage, target, dim=1)
    kind = activation(student.pretrained_cfg)
    if kind != "none":
        divergence = kl_divergence(target_logits / TEMPERATURE, logits / TEMPERATURE, kind)
        loss = loss + phase.logit_weight * TEMPERATURE**2 * divergence
    return loss


def _rate(step: int, steps: int) -> float:
    warmup = steps // 20 + 1
    return LEARNING_RATE * min((step + 1) / warmup, (steps - step) / (steps - warmup + 1))


def _train(student: Any, teacher: Any, order: list[str], number: int, amp: bool, progress: Progress) -> Weights:
    """One phase, from the step at which it was stopped."""
    state = progress.state
    student.requires_grad_(False)
    trained = {
        name: parameter.requires_grad_()
        for name, parameter in student.layers.named_parameters(prefix="layers")
        if parameter.dim() == 1 or part_of(name)
    }
    optimiser = torch.optim.Adam(trained.values(), betas=(0.9, 0.99))
    steps, steps_done = math.ceil(len(order) / BATCH_SIZE), state.get("step", 0)
    if steps_done:
        optimiser.load_state_dict(state["optimiser"])
    task = f"distilling, phase {number + 1} of {len(PHASES)}"
    remaining = batches(task, order[steps_done * BATCH_SIZE :], student, **CROP_AND_FLIP)
    with torch.enable_grad():
        for step, images in enumerate(remaining, start=steps_done):
            optimiser.param_groups[0]["lr"] = _rate(step, steps)
            optimiser.zero_grad()
            _loss(student, teacher, images, PHASES[number], amp).backward()
            torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
            optimiser.step()
            state.update(step=step + 1, optimiser=optimiser.state_dict(), trained=trained)
            progress.save()
    return {name: parameter.detach().to("cpu", copy=True) for name, parameter in trained.items()}


def distil(student: Any, teacher: Any, paths: list[str], epochs: int, amp: bool, progress: Progress) -> Weights:
    """Train the new parts and the stages' 1-D parameters, few enough to ship, and return them."""
    passes = [path for _ in range(epochs) for path in random.sample(paths, len(paths))]
    first_phase = min(math.ceil(FIRST_PHASE_SHARE * len(passes)), len(passes) - 1)
    orders = [passes[:first_phase], passes[first_phase:]]
    progress.resume()  # after the order is drawn, which a continued run draws again from the same seed
    state = progress.state
    student.load_state_dict(state.get("trained", {}), strict=False)
    results = state.setdefault("results", [])
    for number in range(len(results), len(PHASES)):
        results.append(_train(student, teacher, orders[number], number, amp, progress))
        state["step"] = 0
        progress.save(now=True)
    # Small batches leave noise in each result. On held-back photos their mean follows Swin better than either.
    adapter = {name: torch.stack([result[name] for result in results]).mean(0) for name in results[0]}
    student.load_state_dict(adapter, strict=False)
    return adapter
