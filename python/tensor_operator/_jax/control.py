"""The rules for JAX's loops and branches, and for the primitives that only call another jaxpr."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import cast

import tensorflow as tf
from jax.extend.core import JaxprEqn

from .._graph.opaque import MEAN_OF_SHARD, mean_of_shard
from .private import Traced, spec_of
from .values import Value

Translate = Callable[[Traced, Sequence[Value]], list[Value]]
Control = Callable[[JaxprEqn, Sequence[Value], Translate], Sequence[Value]]


def _within(values: Sequence[Value]) -> list[Value]:
    """Copies for a loop or a branch, so that no tensor made in there is remembered out here."""
    return [
        replace(it, origin=None)
        if it.scalar is None
        else Value.constant(it.scalar, it.dtype, it.shape)
        for it in values
    ]


def _call(equation: JaxprEqn, inputs: Sequence[Value], translate: Translate) -> Sequence[Value]:
    given = equation.params
    if given.get("name") == MEAN_OF_SHARD:
        return [Value.of(mean_of_shard(inputs[0].whole))]
    callee = next(given[it] for it in ("jaxpr", "call_jaxpr", "fun_jaxpr") if it in given)
    return translate(Traced.of(callee), inputs)


def _scan(equation: JaxprEqn, inputs: Sequence[Value], translate: Translate) -> Sequence[Value]:
    """Writes `scan`, from constants, a carry and sequences to a carry and sequences."""
    body, length = Traced.of(equation.params["jaxpr"]), equation.params["length"]
    takes, gives = (
        [spec_of(it.aval) for it in each] for each in (body.jaxpr.invars, body.jaxpr.outvars)
    )
    results = [spec_of(it.aval) for it in equation.outvars]
    carried = sum(a.shape == b.shape for a, b in zip(gives, results, strict=True))
    fixed = sum(a.shape == b.shape for a, b in zip(takes, inputs, strict=True)) - carried
    sequences = [it.whole for it in inputs[fixed + carried :]]

    def round_(count: tf.Tensor, carry: list[tf.Tensor], lists: list[tf.TensorArray]) -> object:
        at = length - 1 - count if equation.params["reverse"] else count
        elements = [tf.gather(it, at) for it in sequences]
        made = translate(body, [*_within(inputs[:fixed]), *map(Value.of, carry + elements)])
        written = [it.write(at, new.whole) for it, new in zip(lists, made[carried:], strict=True)]
        return count + 1, [it.whole for it in made[:carried]], written

    first = [it.whole for it in inputs[fixed : fixed + carried]]
    lists = [tf.TensorArray(it.dtype, length, element_shape=it.shape) for it in gives[carried:]]
    _, carry, lists = tf.while_loop(lambda count, *_: count < length, round_, (0, first, lists))
    return [Value.of(it) for it in [*carry, *(it.stack() for it in lists)]]


def _while(equation: JaxprEqn, inputs: Sequence[Value], translate: Translate) -> Sequence[Value]:
    """Writes `while`, whose inputs are the condition's constants, the body's and the carry."""
    given = equation.params
    middle, end = given["cond_nconsts"], given["cond_nconsts"] + given["body_nconsts"]

    def part(name: str, constants: Sequence[Value], carry: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        results = translate(Traced.of(given[name]), [*_within(constants), *map(Value.of, carry)])
        return [it.whole for it in results]

    carry = tf.while_loop(
        lambda *it: part("cond_jaxpr", inputs[:middle], it)[0],
        lambda *it: part("body_jaxpr", inputs[middle:end], it),
        [it.whole for it in inputs[end:]],
    )
    return list(map(Value.of, carry))


def _cond(equation: JaxprEqn, inputs: Sequence[Value], translate: Translate) -> Sequence[Value]:
    index, *operands = inputs
    branches = list(map(Traced.of, equation.params["branches"]))
    if index.scalar is not None:
        return translate(branches[int(index.scalar)], operands)

    def branch(traced: Traced) -> Callable[[], list[tf.Tensor]]:
        return lambda: [it.whole for it in translate(traced, _within(operands))]

    results = tf.switch_case(index.whole, [*map(branch, branches)])
    return list(map(Value.of, tf.nest.flatten(results)))


def _platform_index(equation: JaxprEqn, *_: object) -> Sequence[Value]:
    """Chooses the CPU's among a function's branches for several devices, as it runs anywhere."""
    kinds = cast(Sequence[Sequence[str] | None], equation.params["platforms"])
    fitting = (at for at, it in enumerate(kinds) if it is None or "cpu" in it)
    return [Value.constant(next(fitting, len(kinds)), tf.int32)]


_CALLS = "jit pjit closed_call eval_jaxpr remat2 custom_jvp_call custom_vjp_call"
RULES: Mapping[str, Control] = {
    **dict.fromkeys([*_CALLS.split(), "custom_vjp_call_jaxpr"], _call),
    "scan": _scan,
    "while": _while,
    "cond": _cond,
    "platform_index": _platform_index,
}
