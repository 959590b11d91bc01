"""Every use of Keras' private API is in this module, which imports Keras only when called."""

from __future__ import annotations

import importlib
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import TYPE_CHECKING

import tensorflow as tf

from .._packing import Nest, Spec
from .._progress import Position
from .._tensorflow import operations, sources_of, stages_of, tensors_in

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


def keeper_of_weights() -> Hashable:
    """What Keras' own callback is copying the weights into, if one is. That replaces its last copy.

    It is None for any other code.
    """
    kinds = keras().callbacks
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is kinds.ModelCheckpoint._save_model.__code__:
            return str(frame.f_locals.get("filepath"))
        if frame.f_code is kinds.EarlyStopping.on_epoch_end.__code__:
            return id(frame.f_locals["self"])
    return None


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

    def batches_left(self, each: int) -> int | None:
        """How many the loop will draw in this epoch, from the start of its execution of so many."""
        names = self.frame.f_locals
        count = names["epoch_iterator"].num_batches
        return int(count + -count % each - names["begin_step"]) if count else None

    def position(self) -> Position:
        """Where a loop of `fit` is, once its present execution has ended."""
        names = self.frame.f_locals
        step, steps = names["end_step"] + 1, names["epoch_iterator"].num_batches
        steps = int(steps) if steps else None
        return Position(
            int(names["epoch"]) + 1, int(names["epochs"]), int(min(step, steps or step)), steps
        )

    def has_further_epochs(self) -> bool:
        names = self.frame.f_locals
        is_validating = names.get("use_cached_eval_dataset", False)
        return bool(is_validating or names.get("epochs", 1) - names.get("initial_epoch", 0) > 1)

    def arrays(self) -> tuple[tf.data.Dataset, list[tf.Tensor], Spec] | None:
        """If it was given dense arrays: each batch's row numbers, the arrays, and a batch's spec.

        These are parts of the very dataset that Keras made, so the order of rows is its own.
        """
        epochs = self.frame.f_locals["epoch_iterator"]
        whole = dataset = epochs._get_iterator()
        is_plain = type(epochs.data_adapter).__name__ == "ArrayDataAdapter"
        if not is_plain or not isinstance(whole, tf.data.Dataset):
            return None
        while len(sources := sources_of(dataset)) == 1:
            (dataset,) = sources
        numbers, repeated = sources if len(sources) == 2 else (None, None)
        if numbers is None or numbers.element_spec.dtype != tf.int64:
            return None
        arrays = next(map(tensors_in, sources_of(repeated)), None)
        specs = tf.nest.flatten(whole.element_spec)
        if not arrays or [getattr(it, "dtype", None) for it in specs] != [
            it.dtype for it in arrays
        ]:
            return None
        is_dense = all(isinstance(it, tf.TensorSpec) for it in specs)
        return (
            (numbers.with_options(whole.options()), arrays, whole.element_spec)
            if is_dense
            else None
        )

    def draw_from(self, source: Iterable[Nest]) -> None:
        self.frame.f_locals["epoch_iterator"]._get_iterator = lambda: source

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
