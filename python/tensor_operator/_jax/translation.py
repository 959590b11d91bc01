"""Writes a jaxpr into the TensorFlow graph that is being traced, one equation after another."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import jax
import tensorflow as tf
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from .._errors import UnportableError
from . import bits, convolutions, elementwise, indexing, movement, poolings, private, reductions
from .compiled import compiled
from .control import RULES as CONTROL_RULES
from .private import Traced, spec_of
from .values import FLOATS, INTEGERS, NARROW_INTEGERS, Equation, Value

RULES = {
    name: rule
    for module in (bits, elementwise, indexing, movement, reductions, convolutions, poolings)
    for name, rule in module.RULES.items()
}
# Primitives that return their inputs. A key is held as its numbers, so wrapping changes nothing.
_IDENTITIES = frozenset(
    {"copy", "stage", "device_put", "name", "optimization_barrier", "stop_gradient"}
    | {"sharding_constraint", "random_wrap", "random_unwrap", "random_clone"}
)
_TYPES = frozenset({tf.bool, *FLOATS, *INTEGERS, *NARROW_INTEGERS})


def translate(traced: Traced, inputs: Sequence[Value], scopes: Sequence[str] = ()) -> list[Value]:
    """Writes a jaxpr, and returns its results. One that is an input is that very object."""
    jaxpr, constants = traced
    values = dict(zip(jaxpr.invars, inputs, strict=True))
    captured = dict(zip(jaxpr.constvars, constants, strict=True))

    def read(atom: Var | Literal) -> Value:
        if isinstance(atom, Literal):
            return Value.constant(private.numbers_of(atom.val), spec_of(atom.aval).dtype)
        if atom not in values:
            numbers = private.numbers_of(captured[atom])
            values[atom] = Value.constant(numbers, spec_of(atom.aval).dtype)
        return values[atom]

    for equation in _needed(jaxpr):
        inner = [*scopes, *private.scopes_of(equation)]
        with tf.name_scope(_scope_for(inner)):
            results = _results(equation, list(map(read, equation.invars)), inner)
        for variable, result in zip(equation.outvars, results, strict=True):
            assert spec_of(variable.aval) == tf.TensorSpec(result.shape, result.dtype), equation
            values[variable] = result
    return list(map(read, jaxpr.outvars))


def _needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that a result depends on, or that have an effect."""
    wanted, needed = {it for it in jaxpr.outvars if isinstance(it, Var)}, []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not wanted.isdisjoint(equation.outvars):
            wanted.update(it for it in equation.invars if isinstance(it, Var))
            needed.append(equation)
    return needed[::-1]


def _scope_for(scopes: Sequence[str]) -> str:
    """An equation's name scope, which marks a gradient as TensorFlow does, for the plan to see."""
    names = [it.lstrip("_") for it in scopes if it not in ("jvp", "transpose")]
    return "".join(f"{it}/" for it in ["gradient_tape" * ("transpose" in scopes), *names] if it)


def _results(equation: JaxprEqn, inputs: Sequence[Value], scopes: Sequence[str]) -> Sequence[Value]:
    name, specs = equation.primitive.name, [spec_of(it.aval) for it in equation.outvars]
    if name in _IDENTITIES:
        return inputs
    if not equation.effects and not any(it.shape.num_elements() for it in specs):
        return [Value.constant(0, it.dtype, tuple(it.shape)) for it in specs]
    if name in CONTROL_RULES and equation.params.get("length") != 0:
        return CONTROL_RULES[name](equation, inputs, partial(translate, scopes=scopes))
    if equation.effects or "callback" in name:
        raise UnportableError(f"JAX's {name} is a host callback, and workers run no Python")
    if (rule := RULES.get(name)) and _suits_rules(equation, inputs, specs):
        given = Equation(name, inputs, specs, equation.params)
        results: Value | Sequence[Value] | None = rule(given)
        if results is not None and given.is_understood:
            if not isinstance(results, Value):
                return results
            return [results if results in inputs else replace(results, origin=given)]

    def alone(*arrays: jax.Array) -> Sequence[jax.Array]:
        results = equation.primitive.bind(*arrays, **equation.params)
        return cast(
            Sequence[jax.Array], results if equation.primitive.multiple_results else [results]
        )

    structs = [private.struct_of(it.aval) for it in equation.invars]
    tensors = compiled(f"JAX's {name}", alone, structs, [it.whole for it in inputs])
    return list(map(Value.of, tensors))


def _suits_rules(
    equation: JaxprEqn, inputs: Sequence[Value], specs: Sequence[tf.TensorSpec]
) -> bool:
    """Whether a rule may be tried. Only that of `bits` takes keys, and few take empty arrays."""
    types, name = [it.aval for it in [*equation.invars, *equation.outvars]], equation.primitive.name
    if name == "random_bits":
        return private.draws_by_place(types[0])
    takes_empty = name in ("concatenate", "pad", "split")
    shapes = [] if takes_empty else [it.shape for it in [*inputs, *specs]]
    is_plain = all(it.dtype in _TYPES for it in [*inputs, *specs])
    return is_plain and all(map(all, shapes)) and not any(map(private.is_key, types))
