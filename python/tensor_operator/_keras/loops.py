"""Calls a model's own `fit`, `evaluate` or `predict`, and sends the steps in it to the workers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from .._progress import Trainings
from .._runs import current
from .._transport.state import RemoteState
from .._transport.workers import Workers
from . import private
from .backend import Backend, OnTensorFlow, StandIn
from .context import CallContext, Options
from .loading import with_text_as_str
from .recorded import RecordedState
from .step import unsupported_model
from .tf_data import apart_from_shared_executor

if TYPE_CHECKING:
    from keras import Model

_PHASES = {"fit": ("train", "test"), "evaluate": ("test",), "predict": ("predict",)}


def call_on_cluster(
    model: Model,
    method: str,
    workers_for: Callable[[int, bool], AbstractContextManager[Workers]],
    trainings: Trainings,
    options: Options,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> object:
    """Calls the model's method of this name, with its steps on the workers."""
    backend = _backend()
    _check(model)
    call = inspect.signature(getattr(model, method)).bind(*args, **kwargs)
    for name in ("x", "validation_data"):
        if options.load and name in call.arguments:
            call.arguments[name] = with_text_as_str(call.arguments[name])
    with ExitStack() as stack:
        arguments, training = {**kwargs, **call.arguments}, None
        if method == "fit":
            training = stack.enter_context(
                trainings.track(model.name, lambda: getattr(model, "stop_training", False))
            )
        workers = stack.enter_context(
            workers_for(options.most_shards, arguments.get("verbose") != 0)
        )
        stack.enter_context(apart_from_shared_executor())
        state = _state_for(method, workers, options, arguments)
        context = CallContext(model, backend, options, workers, state, training)
        stack.enter_context(backend.taking_over(context, _PHASES[method]))
        stack.enter_context(closing(context))
        for phase in _PHASES[method]:
            stack.enter_context(_standing_in(context, phase))
        stack.enter_context(_noting_ends_of_epochs(context))
        return getattr(model, method)(*call.args, **call.kwargs)


def _state_for(
    method: str, workers: Workers, options: Options, arguments: Mapping[str, object]
) -> RemoteState:
    """The call's state. A run records it, except for predictions, which would fill the journal."""
    if current.run is None or method == "predict":
        return RemoteState(workers, options.most_shards)
    ours = {"method": method, "shards": options.most_shards, "statistics": options.statistics}
    return RecordedState(workers, options.most_shards, current.run.journals, {**arguments, **ours})


def _backend() -> Backend:
    keras = private.keras()
    private.SUPPORTED.check(keras.__version__)
    if (name := keras.backend.backend()) == "jax":
        from .on_jax import OnJax

        return OnJax()
    if name != "tensorflow":
        raise TypeError(
            f"Keras' backend is {name!r}, which cannot run on a cluster; set the variable"
            " KERAS_BACKEND to tensorflow or jax before Keras is imported"
        )
    return OnTensorFlow()


def _check(model: Model) -> None:
    if not isinstance(model, private.keras().Model):
        raise TypeError(f"the model must be a Keras 3 model, not {model!r}")
    if model.run_eagerly:
        raise unsupported_model("it is compiled with run_eagerly, and workers run no Python")
    if private.has_strategy(model):
        raise unsupported_model(
            "it was made under a tf.distribute strategy; make it outside that scope"
        )
    if private.keras().distribution.distribution() is not None:
        raise unsupported_model(
            "a keras.distribution is set, and the cluster does its own; set none"
        )
    if private.has_nnx():
        raise unsupported_model("Keras is set to use NNX; unset KERAS_NNX_ENABLED")


@contextmanager
def _standing_in(context: CallContext, phase: str) -> Iterator[None]:
    """Has the model get our function for this phase whenever it makes one, as after `compile`."""
    model, name = context.model, f"{phase}_function"
    before, compilation = getattr(model, name), private.compilation_of(model)
    ours: StandIn | None = None

    def make_local() -> object:
        setattr(model, name, None)
        getattr(type(model), f"make_{name}")(model)
        return getattr(model, name)

    def make(force: bool = False) -> StandIn:
        nonlocal ours
        if force or ours is None or getattr(model, name) is not ours:
            _check(model)
            setattr(model, name, ours := context.backend.stand_in(context, phase, make_local))
        ours.attach_to(private.Loop.calling(model))
        return ours

    setattr(model, name, None)
    try:
        with private.replacing(model, f"make_{name}", make):
            yield
    finally:
        setattr(model, name, before if private.compilation_of(model) is compilation else None)


@contextmanager
def _noting_ends_of_epochs(context: CallContext) -> Iterator[None]:
    inherited = getattr(context.model, private.AFTER_LAST_BATCH, None)

    def noting(logs: object) -> object:
        context.state.end_epoch()
        return inherited(logs)  # type: ignore[misc]

    with private.replacing(context.model, private.AFTER_LAST_BATCH, noting):
        yield
