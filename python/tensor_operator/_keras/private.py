"""Every use of Keras' private API is in this module, which imports Keras only when called."""

from __future__ import annotations

import importlib
import sys
import traceback
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from .._graph.private import calls_python, operations
from .._packing import Nest, Spec
from .._progress import Position
from .._version_range import VersionRange, release_of
from .tf_data import sources_of, stages_of, tensors_in

if TYPE_CHECKING:
    from keras import Layer, Model, Variable
    from keras.callbacks import Callback
    from keras.src.trainers.data_adapters.array_slicing import Sliceable
    from keras.src.trainers.data_adapters.data_adapter import DataAdapter

SUPPORTED = VersionRange("Keras", (3, 11), (3, 16))
_BACKEND = "keras.src.backend.tensorflow"
_TRAINERS = (f"{_BACKEND}.trainer", "keras.src.backend.jax.trainer")
# On JAX, a variable keeps its array in this attribute.
VALUE = "_value"
# Keras' loops call this method after their last batch, before anything else reads the model.
AFTER_LAST_BATCH = "_get_metrics_result_or_logs"


def keras(module: str = "") -> ModuleType:
    return importlib.import_module(f"keras{module}")


def is_making_a_variable() -> bool:
    return any(
        frame.f_code.co_name == "_initialize"
        and frame.f_globals.get("__name__", "").startswith(_BACKEND)
        for frame, _ in traceback.walk_stack(None)
    )


def saving_callback() -> Hashable:
    """Identifies the EarlyStopping, or the ModelCheckpoint's file, that is copying the weights now.

    Each such copy replaces the one before. It is None for any other code.
    """
    kinds = keras().callbacks
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is kinds.ModelCheckpoint._save_model.__code__:
            return str(frame.f_locals.get("filepath"))
        if frame.f_code is kinds.EarlyStopping.on_epoch_end.__code__:
            return id(frame.f_locals["self"])
    return None


@contextmanager
def replacing(owner: Layer, name: str, value: object) -> Iterator[None]:
    """Gives one model or layer another method or value for a while, past Keras' tracking."""
    before = vars(owner).get(name)
    vars(owner)[name] = value
    try:
        yield
    finally:
        del vars(owner)[name]
        if before is not None:
            vars(owner)[name] = before


def draws_within_graph(model: Model) -> bool:
    """Whether Keras would trace the model's step on an iterator, rather than on each batch."""
    is_older = release_of(keras().__version__) < (3, 16)
    return keras().backend.backend() == "tensorflow" and (model.steps_per_execution > 1 or is_older)


def has_strategy(model: Model) -> bool:
    return getattr(model, "_distribute_strategy", None) is not None


def has_nnx() -> bool:
    return bool(keras().config.is_nnx_enabled())


def is_jax_variable(variable: object) -> bool:
    return (
        "keras" in sys.modules
        and isinstance(variable, keras().Variable)
        and keras().backend.backend() == "jax"
    )


def jax_state_of(model: Model, phase: str) -> list[list[Variable]]:
    """The variables whose values a step on JAX takes and returns."""
    lists = [model.trainable_variables, model.non_trainable_variables]
    lists += [model.optimizer.variables] if phase == "train" else []
    return lists + ([] if phase == "predict" else [model.metrics_variables])


@contextmanager
def without_jax_state(model: Model, phases: Collection[str]) -> Iterator[None]:
    """Has the loops of these phases pass empty lists as their state, and so read no variable."""
    inherited = model._get_jax_state

    def state(**wanted: bool) -> object:
        phase = "test" if wanted.get("metrics_variables") else "predict"
        phase = "train" if wanted.get("optimizer_variables") else phase
        lists = {"train": 4, "test": 3, "predict": 2}[phase]
        return ([],) * lists if phase in phases else inherited(**wanted)

    with ExitStack() as stack:
        stack.enter_context(replacing(model, "_get_jax_state", state))
        # Older Keras reads every variable before each loop, to keep it on the same devices.
        if hasattr(model, "_enforce_jax_state_sharding"):
            stack.enter_context(
                replacing(model, "_record_training_state_sharding_spec", lambda: None)
            )
            stack.enter_context(replacing(model, "_enforce_jax_state_sharding", _as_given))
        yield


def _as_given(*state: object, **named: object) -> tuple[object, ...]:
    return (*state, *named.values())


@contextmanager
def as_plain_steps(model: Model) -> Iterator[None]:
    """In here, the function that Keras makes on JAX takes one batch, and is not compiled."""
    with replacing(model, "steps_per_execution", 1), replacing(model, "_jit_compile", False):
        yield


def without_building(model: Model) -> AbstractContextManager[None]:
    """In here, a loop on JAX does not build the model, its metrics and its optimizer on a batch."""
    return replacing(model, "_symbolic_build", lambda **_: None)


def build_for(model: Model, batch: object) -> None:
    type(model)._symbolic_build(model, data_batch=batch)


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
            if frame.f_globals.get("__name__") in _TRAINERS:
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
            calls_python(operations(it)) or any(map(is_held, it.captured_inputs))
            for it in stages_of(dataset)
        )

    def has_callbacks(self, phase: str) -> bool:
        """Whether any code but Keras' own is called for each batch."""
        given = self.frame.f_locals["callbacks"]
        is_plain = type(given) is keras().callbacks.CallbackList
        return not (is_plain and all(_is_idle(it, phase) for it in given.callbacks))

    def batches_left(self, each: int) -> int | None:
        """How many batches the loop has yet to draw in this epoch, in executions of `each`."""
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

    def dataset_of_arrays(self) -> tuple[tf.data.Dataset, list[tf.Tensor], Spec] | None:
        """If the loop was given dense arrays: each batch's row numbers, the arrays, and a spec.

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
        types = [it.dtype if isinstance(it, tf.TensorSpec) else None for it in specs]
        if not arrays or types != [it.dtype for it in arrays]:
            return None
        return numbers.with_options(whole.options()), arrays, whole.element_spec

    def numpy_arrays(self) -> tuple[Iterable[np.ndarray], Nest] | None:
        """On JAX, if it was given dense arrays: each batch's row numbers, and the whole arrays.

        The numbers come from the adapter's own shuffling, so the order of rows is Keras'.
        """
        epochs = self.frame.f_locals["epoch_iterator"]
        adapter = epochs.data_adapter
        if type(adapter).__name__ != "ArrayDataAdapter" or hasattr(epochs, "_draws_numbers"):
            return None
        slicing = keras(".src.trainers.data_adapters.array_slicing")
        given = slicing.convert_to_sliceable(adapter._inputs, target_backend="jax")
        whole = keras().tree.map_structure(lambda it: it and _in_memory(it), given)
        pairs = zip(*map(keras().tree.flatten, (given, whole)), strict=True)
        if any(it is not None and array is None for it, array in pairs):
            return None
        epochs._draws_numbers = True
        return _RowNumbers(adapter), whole

    def draw_single_batches(self, convert: Callable[[Nest], Nest]) -> None:
        """Has a loop on JAX draw its adapter's batches, neither stacked nor put on a device."""
        epochs = self.frame.f_locals["epoch_iterator"]
        if "_get_iterator" not in vars(epochs):
            epochs._get_iterator = lambda: map(convert, epochs.data_adapter.get_jax_iterator())

    def draw_from(self, source: Iterable[Nest]) -> None:
        self.frame.f_locals["epoch_iterator"]._get_iterator = lambda: source

    def draw_through(self, stage: Callable[[Iterable[Nest], int | None], Iterator[Nest]]) -> None:
        """Passes the loop's batches through `stage`, which is told how many the loop will take."""
        epochs = self.frame.f_locals["epoch_iterator"]
        source = epochs._get_iterator()
        epochs._get_iterator = lambda: stage(source, epochs.steps_per_epoch)


@dataclass(frozen=True)
class _RowNumbers:
    """Each batch's row numbers, as an ArrayDataAdapter draws them anew for each epoch."""

    adapter: DataAdapter

    def __iter__(self) -> Iterator[np.ndarray]:
        def numbers(_: object, indices: slice | np.ndarray) -> np.ndarray:
            return np.arange(indices.start, indices.stop) if isinstance(indices, slice) else indices

        return iter(self.adapter._get_iterator(numbers, 0))


def _in_memory(sliceable: Sliceable) -> np.ndarray | None:
    """All the numbers of one of the arrays that a loop was given, unless they are sparse."""
    if "Sparse" in type(sliceable).__name__ or "Ragged" in type(sliceable).__name__:
        return None
    array = np.asarray(sliceable.convert_to_jax_compatible(sliceable[:]))
    return array if array.dtype.kind not in "OSU" else None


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
