"""Runs Keras' `fit`, `evaluate` and `predict` on workers, from inside Keras' own loops."""

from .loading import Load
from .loops import call_on_cluster
from .private import is_jax_variable, is_making_a_variable
from .twins import Twins
from .visit import Options

__all__ = ["Load", "Options", "Twins", "call_on_cluster", "is_jax_variable", "is_making_a_variable"]
