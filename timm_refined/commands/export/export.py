"""From a model to one ONNX file, which has been run beside that model."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...layers import ClusterAttention
from ...tools.files import check_writable, write_whole
from ...tools.load import Options, load_model
from ...tools.onnx_file import ExportedModel, encode, require
from ...tools.outputs import activation, check_pooled, kl_divergence
from ...weights.calibrate import smooth_noise

MAX_SIDE = 2048
TRACED_BATCH, CHECKED_BATCH = 2, 3
MAX_BYTES = 2**31 - 2**24  # an ONNX file holds 2 GiB, and the graph needs some of that
# A float graph differs by rounding alone, unless that moves tokens to other clusters. int8 adds an error of its own.
# A wrong graph is off by about 1.
MAX_ERROR, MAX_ERROR_WITH_CLUSTERS_OR_INT8 = 0.001, 0.3


@dataclass(frozen=True)
class ExportReport:
    """The file in onnxruntime against the model in PyTorch, on synthetic images."""

    images: int
    kl: float | None  # the mean KL(model, file), unless they give features
    error: float  # the length of the outputs' difference over that of the model's outputs

    def __str__(self) -> str:
        if self.kl is None:
            return f"outputs within {self.error:.2%}, on {self.images} synthetic images"
        return f"logits within {self.error:.2%}, KL divergence {self.kl:.5f}, on {self.images} synthetic images"


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser give advice that is meant for their callers, not for our users."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _graph(model: nn.Module, images: Tensor, int8: bool, progress: Callable[[str], object]) -> Any:
    import onnx_ir

    from .quantise import quantise
    from .simplify import simplify

    progress("tracing the model, which takes about a minute")
    batch = ({0: torch.export.Dim("batch")},)
    program: Any = torch.onnx.export(
        model,
        (images,),
        input_names=["images"],
        output_names=["logits" if model.num_classes else "features"],
        dynamic_shapes=batch,
        dynamo=True,
        verbose=False,
    )
    progress("simplifying the graph")
    simplify(program.model)
    graph = onnx_ir.to_proto(program.model)
    if int8:
        progress("quantising")
        graph = quantise(graph)
    return graph


def _check_size(size: Sequence[int]) -> None:
    if max(size) > MAX_SIDE:
        raise ValueError(f"a file takes at most {MAX_SIDE} pixels a side, not {max(size)}; give another --size")


def _check_file(data: bytes, model: Any, images: Tensor, expected: Tensor, int8: bool) -> ExportReport:
    outputs = ExportedModel(data)(images)
    error = ((outputs - expected).norm() / expected.norm().clamp_min(1e-12)).item()
    kind, kl = activation(model.pretrained_cfg), None
    if kind != "none":
        kl = max(0.0, kl_divergence(expected.double(), outputs.double(), kind).item())
    report = ExportReport(len(images), kl, error)
    has_clusters = any(isinstance(module, ClusterAttention) for module in model.modules())
    limit = MAX_ERROR_WITH_CLUSTERS_OR_INT8 if int8 or has_clusters else MAX_ERROR
    if not error <= limit:  # also for NaN
        raise ValueError(f"the export does not follow the model, so it was not written: {report}")
    return report


def export(
    model: str | Path | nn.Module,
    out: str | Path,
    *,
    size: Sequence[int] | None = None,
    int8: bool = False,
    progress: Callable[[str], object] = lambda step: None,
    **options: Any,
) -> ExportReport:
    """Write a model as one ONNX file with a dynamic batch, its class names and its preprocessing.

    Its output is `logits`, or `features` for a model without a head.

    Args:
        model: A timm name, a model folder, a checkpoint of train.py, or a timm model, which is left as it is.
        out: The file to write. An earlier one is replaced only by a file that has passed the check.
        size: The height and width of the input. The default is the model's own.
        int8: Whether to quantise the weights, which makes the file smaller and faster.
        progress: Called with a few words at the start of each step.
        options: What the source does not say, such as `labels`, `mean` and `std`. See `tools.load.Options`.
    """
    require("onnx", "onnxruntime", "onnxscript")
    out = Path(out)
    if out.suffix.lower() != ".onnx":
        raise ValueError(f"the file to write must end in .onnx, unlike {out}")
    check_writable(out.parent)
    if size:
        _check_size(size)
    network = load_model(model, Options(size=size, **options))
    channels, height, width = network.pretrained_cfg["input_size"]
    _check_size((height, width))
    if 4 * sum(parameter.numel() for parameter in network.parameters()) > MAX_BYTES:
        raise ValueError("one ONNX file holds 2 GiB, and the weights take more in float32")
    for module in network.modules():
        if hasattr(module, "fused_attn"):  # ONNX would get the kernel's equation anyway, with more copies
            module.fused_attn = False
    images = smooth_noise(CHECKED_BATCH, channels, (height, width))
    try:
        with torch.no_grad():
            expected = network(images)
        check_pooled(expected)
        with _quietly():
            graph = _graph(network, images[:TRACED_BATCH], int8, progress)
    except (AssertionError, RuntimeError) as error:  # the exporter's errors are of the second kind
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise ValueError(f"cannot export this model at {height}x{width}: {cause}") from error
    for key, value in encode(network.pretrained_cfg).items():
        graph.metadata_props.add(key=key, value=value)

    progress("checking the file in onnxruntime")
    data = graph.SerializeToString()
    report = _check_file(data, network, images, expected, int8)
    write_whole(out, data)
    return report
