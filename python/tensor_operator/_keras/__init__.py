"""Runs Keras' `fit`, `evaluate` and `predict` on workers, from inside Keras' own loops."""

from .loops import call_on_cluster
from .private import is_making_a_variable
from .visit import Options

__all__ = ["Options", "call_on_cluster", "is_making_a_variable"]
