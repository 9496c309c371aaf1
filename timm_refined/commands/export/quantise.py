"""The int8 form of an exported graph."""

import tempfile
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic


def quantise(model: onnx.ModelProto) -> onnx.ModelProto:
    """Quantise the products with a weight. The clustering and EHSA's statistics have none, so they stay in float."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    # Very narrow layers, as in CBAM's MLP, HLSA's scores or a head of few classes, take no time but add errors.
    narrow = []
    for node in model.graph.node:
        shape = shapes.get(node.input[1]) if node.op_type in ("MatMul", "Gemm") else None
        if shape and max(shape) >= 16 * min(shape):
            narrow.append(f"{node.name}_MatMul" if node.op_type == "Gemm" else node.name)  # as the quantiser names it
    del model.graph.value_info[:]  # the quantiser transposes the head's weight, and then trips over its old shape
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(
            model,
            Path(folder, "model.onnx"),
            op_types_to_quantize=["MatMul"],
            nodes_to_exclude=narrow,
            weight_type=QuantType.QInt8,
            per_channel=True,
            # Weights of 7 bits. x86 without VNNI adds pairs of products in 16 bits, where 8 would overflow.
            reduce_range=True,
        )
        return onnx.load(Path(folder, "model.onnx"))
