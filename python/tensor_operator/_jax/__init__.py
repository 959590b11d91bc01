"""Turns what JAX traces into TensorFlow's ops, so that the same workers can run it.

`translation` walks a jaxpr, which is JAX's traced program. It writes each primitive with the rules
in `elementwise`, `movement`, `reductions`, `windows`, `indexing`, `bits` and `control`, so that a
step can be cut and sliced like any other graph. `compiled` has the worker's XLA run whatever has no
rule, and `functions` a whole `jax.jit` function. Only this module can be imported without JAX.
"""


def is_jitted(function: object) -> bool:
    """Whether `jax.jit` returned this. It goes by the type, as `vmap` copies the attributes."""
    return type(function).__name__ == "PjitFunction"
