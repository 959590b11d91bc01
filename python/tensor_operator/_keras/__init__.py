"""Runs Keras' `fit`, `evaluate` and `predict` on workers, from inside Keras' own loops.

`loops` replaces the model's step functions with those of `runner` and `predictor`. These draw
batches through `feed`, and trace and send each step through `step`.
"""

from .context import Options
from .loading import Load
from .loops import call_on_cluster
from .private import is_jax_variable, is_making_a_variable
from .shadows import Shadows

__all__ = [
    "Load",
    "Options",
    "Shadows",
    "call_on_cluster",
    "is_jax_variable",
    "is_making_a_variable",
]
