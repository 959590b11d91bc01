"""`fit`, `evaluate` and `predict`, with Keras' own arguments and results."""

import inspect
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from .._tensorflow import apart_from_shared_executor
from . import private
from .forward import refusal
from .loading import with_text_as_str
from .pool import Pool
from .predictor import Predictor
from .runner import Runner


def fit(model: Any, pool: Pool, shards: int, load: Any, /, *args: Any, **kwargs: Any) -> Any:
    _check(model, "train_step")
    call = _bound(model.fit, load, args, kwargs)
    given = call.arguments
    if given.get("validation_data") is not None or given.get("validation_split"):
        _check(model, "test_step")
    with _on_cluster(model, pool, shards, load):
        return model.fit(*call.args, **call.kwargs)


def evaluate(model: Any, pool: Pool, shards: int, load: Any, /, *args: Any, **kwargs: Any) -> Any:
    _check(model, "test_step")
    call = _bound(model.evaluate, load, args, kwargs)
    with _on_cluster(model, pool, shards, load):
        return model.evaluate(*call.args, **call.kwargs)


def predict(
    model: Any,
    pool: Pool,
    shards: int,
    load: Any,
    /,
    x: Any,
    batch_size: int | None = None,
    verbose: Any = "auto",
    steps: int | None = None,
    callbacks: Any = None,
) -> Any:
    """Keras' own loop waits for each batch before it draws the next, so this one replaces it."""
    _check(model)
    batches, count = private.batches(model, with_text_as_str(x) if load else x, batch_size, steps)
    kind = private.keras().callbacks.CallbackList
    if not isinstance(callbacks, kind):
        callbacks = kind(
            callbacks, add_progbar=verbose != 0, verbose=verbose, epochs=1, steps=count, model=model
        )
    outputs: list[Any] = []
    model.stop_predicting = False
    callbacks.on_predict_begin()
    with (
        pool.demand(shards),
        apart_from_shared_executor(),
        closing(Predictor(model, pool, load).outputs(batches)) as results,
    ):
        for at, result in enumerate(results):
            callbacks.on_predict_batch_begin(at)
            outputs.append(result)
            callbacks.on_predict_batch_end(at, {"outputs": result})
            if model.stop_predicting:
                break
    callbacks.on_predict_end()
    if not outputs:
        raise ValueError("there is nothing to predict: `x` has no rows")
    return private.joined(outputs)


def _bound(method: Any, load: Any, args: Any, kwargs: Any) -> inspect.BoundArguments:
    call = inspect.signature(method).bind(*args, **kwargs)
    for name in ("x", "validation_data"):
        if load and name in call.arguments:
            call.arguments[name] = with_text_as_str(call.arguments[name])
    return call


def _check(model: Any, *methods: str) -> None:
    keras = private.keras()
    if not isinstance(model, keras.Model) or keras.backend.backend() != "tensorflow":
        raise TypeError(
            f"the model must be a Keras 3 model on the TensorFlow backend, not {model!r}"
        )
    for method in methods:
        if private.overrides(model, method):
            raise refusal(
                f"it has a custom {method}, whose shards cannot be added up;"
                " override compute_loss instead"
            )
    if model.run_eagerly:
        raise refusal("it is compiled with run_eagerly, and workers run no Python")
    if private.has_strategy(model):
        raise refusal("it was made under a tf.distribute strategy; make it outside that scope")


@contextmanager
def _on_cluster(model: Any, pool: Pool, shards: int, load: Any) -> Iterator[None]:
    before = model.train_function, model.test_function
    model.train_function = Runner(model, pool, shards, load, training=True)
    if not private.overrides(model, "test_step"):
        model.test_function = Runner(model, pool, shards, load, training=False)
    try:
        with pool.demand(shards), apart_from_shared_executor():
            yield
    finally:
        model.train_function, model.test_function = before
