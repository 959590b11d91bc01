"""Rewrites a module that JAX has lowered, so that an older XLA can read it."""

import re

from jax._src.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

# These passes spell out the special functions, of which an older XLA knows only some.
_SPELLING_OUT = (
    "builtin.module(func.func(stablehlo-legalize-composite-to-call,chlo-legalize-to-stablehlo))"
)
stablehlo.register_stablehlo_passes()


def portable(text: str, version: str) -> bytes:
    """The module in the form that this version of StableHLO reads.

    Raises:
        ValueError: It has no such form. The message is the op to blame.
    """
    complaints: list[str] = []

    def note(diagnostic: ir.Diagnostic) -> bool:
        complaints.append(diagnostic.message)
        return True

    with make_ir_context() as context:
        context.attach_diagnostic_handler(note)
        module = ir.Module.parse(text)
        PassManager.parse(_SPELLING_OUT).run(module.operation)
        _without_new_features(module)
        try:
            return bytes(stablehlo.serialize_portable_artifact(module, version))
        except ValueError:
            culprit = re.search(r"vhlo\.(\w+)_v\d", " ".join(complaints))
            raise ValueError(f"the op {culprit[1]}" if culprit else "one of its ops") from None


def _without_new_features(module: ir.Module) -> None:
    """Undoes two additions to StableHLO, which JAX uses freely, and which only change rounding."""
    fused: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if "result_accuracy" in op.attributes:
            del op.attributes["result_accuracy"]
        if op.name == "stablehlo.fma":
            fused.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    for op in fused:
        with ir.InsertionPoint(op), op.location:
            a, b, c = op.operands
            op.result.replace_all_uses_with(stablehlo.add(stablehlo.multiply(a, b), c))
        op.erase()
