"""Every use of Keras' private API is in this module, which imports Keras only when called."""

from __future__ import annotations

import importlib
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import TYPE_CHECKING

import tensorflow as tf

from .._tensorflow import operations, stages_of
from .batches import Nest

if TYPE_CHECKING:
    from keras import Layer, Model
    from keras.callbacks import Callback

OLDEST, NEWEST = (3, 11), (3, 16)
_SUPPORTED = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
_BACKEND = "keras.src.backend.tensorflow"
# Keras' loops call this method after their last batch, before anything else reads the model.
AFTER_LAST_BATCH = "_get_metrics_result_or_logs"


def keras(module: str = "") -> ModuleType:
    return importlib.import_module(f"keras{module}")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def check_version(version: str) -> None:
    found = _numbers(version)
    if found < OLDEST:
        raise RuntimeError(
            f"tensor_operator needs Keras {_SUPPORTED}, and this program has Keras {version};"
            " pip install --upgrade keras"
        )
    if found > NEWEST:
        warnings.warn(
            f"tensor_operator uses private calls of Keras {_SUPPORTED},"
            f" and is untested with {version}",
            RuntimeWarning,
            stacklevel=2,
        )


def is_making_a_variable() -> bool:
    return any(
        frame.f_code.co_name == "_initialize"
        and frame.f_globals.get("__name__", "").startswith(_BACKEND)
        for frame, _ in traceback.walk_stack(None)
    )


@contextmanager
def notice_of_plain_fit() -> Iterator[None]:
    """Warns once if `Model.fit` runs here, where its user may think that workers do it."""
    if "keras" not in sys.modules:  # It would take seconds to import.
        yield
        return
    kind, warned = keras().Model, False
    inherited = kind.make_train_function

    def warning(model: Model, *args: object, **kwargs: object) -> object:
        nonlocal warned
        if not warned and "make_train_function" not in vars(model):
            warned = True
            message = "model.fit runs in this process, and uses no worker; call cluster.fit instead"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return inherited(model, *args, **kwargs)

    kind.make_train_function = warning
    try:
        yield
    finally:
        del kind.make_train_function


@contextmanager
def replacing(owner: Layer, name: str, method: Callable[..., object]) -> Iterator[None]:
    """Gives one model or layer another method for a while, past Keras' tracking of attributes."""
    before = vars(owner).get(name)
    vars(owner)[name] = method
    try:
        yield
    finally:
        del vars(owner)[name]
        if before is not None:
            vars(owner)[name] = before


def draws_within_graph(model: Model) -> bool:
    """Whether Keras would trace the model's step on an iterator, rather than on each batch."""
    return model.steps_per_execution > 1 or _numbers(keras().__version__) < (3, 16)


def has_strategy(model: Model) -> bool:
    return model._distribute_strategy is not None


def compilation_of(model: Model) -> object:
    """An object that stays the same until the model is compiled again."""
    return getattr(model, "_compile_config", None)


def layers_of(model: Model) -> list[Layer]:
    return list(model._flatten_layers())


def joined(outputs: Sequence[Nest]) -> Nest:
    """Joins the predictions for the batches of one execution, as Keras does."""
    if len(outputs) == 1:
        return outputs[0]
    concat = importlib.import_module(f"{_BACKEND}.trainer").concat
    return tf.nest.map_structure(lambda *parts: concat(list(parts)), *outputs)


@dataclass(frozen=True)
class Loop:
    """A call of Keras' own `fit`, `evaluate` or `predict` that is under way."""

    frame: FrameType

    @staticmethod
    def calling(model: Model) -> Loop | None:
        """The loop that has asked the model for a step or for its function, if one has."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_globals.get("__name__") == f"{_BACKEND}.trainer":
                names = frame.f_locals
                is_loop = {"callbacks", "epoch_iterator"} <= names.keys()
                return Loop(frame) if is_loop and names.get("self") is model else None
        return None

    def may_use_between_batches(self, phase: str, is_held: Callable[[tf.Tensor], bool]) -> bool:
        """Whether a callback, or the data's source, might use a held variable in mid-epoch."""
        if AFTER_LAST_BATCH not in self.frame.f_code.co_names or self.has_callbacks(phase):
            return True
        adapter = self.frame.f_locals["epoch_iterator"].data_adapter
        if not isinstance(dataset := getattr(adapter, "_dataset", None), tf.data.Dataset):
            return type(adapter).__name__ != "ArrayDataAdapter"
        return any(
            any("PyFunc" in op for op in operations(it)) or any(map(is_held, it.captured_inputs))
            for it in stages_of(dataset)
        )

    def has_callbacks(self, phase: str) -> bool:
        """Whether any code but Keras' own is called for each batch."""
        given = self.frame.f_locals["callbacks"]
        is_plain = type(given) is keras().callbacks.CallbackList
        return not (is_plain and all(_is_idle(it, phase) for it in given.callbacks))

    def draw_through(self, stage: Callable[[Iterable[Nest], int | None], Iterator[Nest]]) -> None:
        """Passes the loop's batches through `stage`, which is told how many the loop will take."""
        epochs = self.frame.f_locals["epoch_iterator"]
        source = epochs._get_iterator()
        epochs._get_iterator = lambda: stage(source, epochs.steps_per_epoch)


def _is_idle(callback: Callback, phase: str) -> bool:
    """Whether a callback's hooks for batches are Keras' own, and leave the model alone."""
    kinds = keras().callbacks
    harmless = [kinds.Callback, kinds.ProgbarLogger, kinds.TerminateOnNaN]
    if "epoch" in (getattr(callback, "save_freq", None), getattr(callback, "update_freq", None)):
        harmless += [kinds.ModelCheckpoint, kinds.BackupAndRestore, kinds.TensorBoard]
    names = [f"on_{phase}_batch_{end}" for end in ("begin", "end")]
    names += ["on_batch_begin", "on_batch_end"] * (phase == "train")
    return all(
        getattr(getattr(callback, name), "__func__", None) in [getattr(it, name) for it in harmless]
        for name in names
    )
