"""Narrow models and comparisons that many tests share."""

import timm
import torch

import timm_refined  # noqa: F401 (registers the models)

SWIN = "swin_tiny_patch4_window7_224"
TINY = ["refined_tiny", "winter_vit_tiny"]
NARROW = {"embed_dim": 16, "depths": (2, 2, 2, 2), "num_heads": (1, 2, 4, 8)}
SWITCHED = [("refined_tiny", {"cbam": cbam}) for cbam in (True, False)] + [
    ("winter_vit_tiny", {"ehsa": ehsa, "hlsa": hlsa, "stage_skip": skip})
    for ehsa in (True, False)
    for hlsa in (True, False)
    for skip in (True, False)
]


def randomise(module):
    """Give every parameter a random non-zero value, of a size that keeps activations near 1."""
    with torch.no_grad():
        for name, value in module.named_parameters():
            if value.dim() == 1:
                value.normal_(1.0 if name.endswith(("weight", "skip")) else 0.0, 0.2)
            else:
                value.normal_(0.0, 0.7 * value[0].numel() ** -0.5)
    return module.eval()


def narrow(name, **kwargs):
    return randomise(timm.create_model(name, **NARROW | {"num_classes": 10} | kwargs))


def assert_close(actual, expected, tolerance=1e-6):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def assert_same_weights(first, second):
    assert_close(first.state_dict(), second.state_dict(), 0)


def kl(reference, logits):
    """The mean KL(reference, logits) of a batch."""
    reference, logits = reference.double().log_softmax(1), logits.double().log_softmax(1)
    return (reference.exp() * (reference - logits)).sum(1).mean().item()
