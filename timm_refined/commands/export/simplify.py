"""Rewrites that make an exported graph faster. Each keeps the result, and uses standard operators only.

They pay in the Refined models, by up to a tenth in onnxruntime, and make no difference in WINter-ViT.
Where its pattern is not there, as in an edited or another timm model, a rewrite does nothing.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript.optimizer import optimize
from onnxscript.rewriter import rewrite
from onnxscript.rewriter.pattern import RewriteRule


def _constant(value: Any) -> Any:
    """The array of a value that is a constant, an expanded one or a product of those, or else None."""
    node = value.producer()
    if node and node.op_type == "Mul":
        first, second = map(_constant, node.inputs)
        return None if first is None or second is None else first * second
    tensor = ir.convenience.get_const_tensor(node.inputs[0] if node and node.op_type == "Expand" else value)
    return None if tensor is None else tensor.numpy()


def drop_copy(op_type: str, neutral: int) -> RewriteRule:
    """For padding by nothing, adding zeros and multiplying by ones."""

    def copy(op: Any, x: Any, operand: Any) -> Any:
        return getattr(op, op_type)(x, operand, _allow_other_inputs=True, _outputs=["out"])

    def changes_nothing(_: Any, x: Any, operand: Any, out: Any) -> bool:
        values = _constant(operand)
        return x.shape is not None and x.shape == out.shape and values is not None and bool((values == neutral).all())

    return RewriteRule(copy, lambda op, x, **_: op.Identity(x), changes_nothing)


def select_instead_of_sorting() -> RewriteRule:
    """Two of the three sorts in a split of the clustering only decide which tokens are in the first half."""

    def sort(op: Any, scores: Any, count: Any, shape: Any, halves: Any) -> Any:
        _, ranking = op.TopK(scores, count, axis=-1, largest=1, _outputs=2)
        return op.ScatterElements(halves, op.Expand(ranking, shape), halves, axis=2)

    def are_halves(_: Any, halves: Any, **__: Any) -> bool:
        rows = _constant(halves)
        if rows is None or rows.shape[:-1] != (1, 2):
            return False
        return all((half == half[..., :1]).all() for half in np.array_split(rows, 2, axis=2))

    def select(op: Any, scores: Any, halves: Any, **_: Any) -> Any:
        rows = _constant(halves)
        half = (rows.shape[2] + 1) // 2
        _, first = op.TopK(scores, op.Constant(value_ints=[half]), axis=-1, largest=1, sorted=0, _outputs=2)
        first = op.Expand(first, op.Constant(value_ints=[1, rows.shape[1], 1]))
        # Mark every token as one of the second half, and then the selected ones as the first.
        second_marks = op.Expand(op.Constant(value=ir.tensor(rows[..., -1:].copy())), op.Shape(halves))
        first_marks = op.Expand(op.Constant(value=ir.tensor(rows[..., :half].copy())), op.Shape(first))
        return op.ScatterElements(second_marks, first, first_marks, axis=2)

    return RewriteRule(sort, select, are_halves)


def simplify(model: ir.Model) -> None:
    """For a graph that torch's exporter has optimised. Also drops its notes, which hold the paths of source files."""
    rewrite(model, [drop_copy("Pad", 0), drop_copy("Add", 0), drop_copy("Mul", 1), select_instead_of_sorting()])
    optimize(model)
    ClearMetadataAndDocStringPass()(model)
