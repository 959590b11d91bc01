"""Runs Keras' `fit`, `evaluate` and `predict` on a pool. The client's model stays the truth."""

from .loops import evaluate, fit, predict
from .pool import Pool
from .private import is_making_a_variable, notice_of_plain_fit

__all__ = ["Pool", "evaluate", "fit", "is_making_a_variable", "notice_of_plain_fit", "predict"]
