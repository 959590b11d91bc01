"""Turns what JAX traces into TensorFlow's ops, so that the same workers can run it.

`translation` walks a jaxpr, which is JAX's traced program. It writes each primitive by a rule, so
that a step can be cut and sliced like any other graph. Most other modules hold those rules.
`compiled` has the worker's XLA run whatever has no rule, and `functions` a whole `jax.jit`
function. Only this module and `xla` can be imported without JAX.
"""


def is_jitted(function: object) -> bool:
    """Whether `jax.jit` returned this. It goes by the type, as `vmap` copies the attributes."""
    return type(function).__name__ == "PjitFunction"
