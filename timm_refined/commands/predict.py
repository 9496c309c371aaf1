"""The likeliest classes of a photo."""

from typing import Any

from torch import Tensor

from ..tools.classifier import Classifier
from ..tools.outputs import check_pooled


def likeliest(classifier: Classifier, logits: Tensor, k: int) -> list[dict[str, Any]]:
    """From the outputs for one photo."""
    check_pooled(logits[None])
    if not logits.isfinite().all():
        raise ValueError("the model's outputs are NaN or infinite")
    probabilities = logits.sigmoid() if classifier.activation == "sigmoid" else logits.softmax(0)
    indices = logits.topk(min(k, len(logits))).indices.tolist()  # by logit, since a sigmoid rounds several to 1
    return [{"index": i, "label": classifier.names[i], "probability": probabilities[i].item()} for i in indices]
