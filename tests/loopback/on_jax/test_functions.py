"""`map` and `submit` of `jax.jit` functions on real workers, and what those cannot run."""

import gc
import re
import weakref
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensor_operator
from support import ROOT
from support.jax_versions import VERSIONS
from tensor_operator._jax import compiled, private

TABLE = np.random.default_rng(0).normal(size=(300, 40)).astype("float32")


@jax.tree_util.register_dataclass
@dataclass
class Particle:
    place: jax.Array
    speed: jax.Array


def assert_alike(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert isinstance(a, jax.Array) and (a.shape, a.dtype) == (b.shape, b.dtype)
        a, b = (private.numbers_of(it).astype("float64") for it in (a, b))
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5)


def test_pytrees_go_in_and_come_out_and_it_is_traced_once(shared_cluster):
    @jax.jit
    def move(particle, forces, key):
        traces.append(None)
        key, own = jax.random.split(key)
        push = (
            forces["pull"] * jax.random.normal(own, (40,)) + jnp.sort(TABLE @ particle.place)[:40]
        )
        speed = jax.lax.fori_loop(0, 100, lambda _, it: 0.9 * it + push / 99, particle.speed)
        return {"after": Particle(particle.place + speed, speed), "key": key, "none": None}

    traces, forces = [], [{"pull": it / 9, "unused": (it, None)} for it in range(9)]
    particles = [Particle(TABLE[at].astype("float64"), jnp.zeros(40)) for at in range(9)]
    keys = jax.random.split(jax.random.key(1), 9)
    found = list(shared_cluster.map(move, particles, forces, keys))
    assert len(traces) == 1
    assert_alike(found, list(map(move, particles, forces, keys)))


def test_arguments_are_static_weak_or_named_as_for_jax(shared_cluster):
    @partial(jax.jit, static_argnames=["kind", "count"])
    def apply(x, kind, scale=1, *, count):
        return getattr(jnp, kind)(x[:count] * scale)

    halves = jnp.arange(5, dtype="bfloat16")
    for args, kwargs in [
        ((halves, "sum", 0.5), {"count": 3}),
        ((halves, "max"), {"count": 2, "scale": np.float32(3)}),
        ((), {"x": np.arange(4), "kind": "cumsum", "count": 4, "scale": True}),
    ]:
        assert_alike(shared_cluster.submit(apply, *args, **kwargs).result(), apply(*args, **kwargs))


def test_only_the_outermost_jit_counts(shared_cluster):
    each = jax.vmap(jax.jit(lambda x, kind="sum": getattr(x, kind)(), static_argnums=1))
    assert_alike(shared_cluster.submit(jax.jit(each), TABLE).result(), each(TABLE))
    with pytest.raises(TypeError, match=r"decorate .* with @tf\.function or @jax\.jit"):
        shared_cluster.submit(each, TABLE)


def test_gradients_and_special_functions_reach_an_older_xla(shared_cluster):
    @jax.jit
    @jax.value_and_grad
    def every(x):
        special = jax.scipy.special.erf(x) + jnp.arccos(jnp.tanh(x)) + jnp.tan(x / 9) + jnp.sinh(x)
        heads = jax.nn.dot_product_attention(*[special[None, :, None]] * 3)
        return jax.lax.top_k(jax.nn.gelu(heads), 3)[0].mean() + jnp.cumsum(x, 0).var()

    assert_alike(shared_cluster.submit(every, TABLE[:6, :8]).result(), every(TABLE[:6, :8]))


def test_small_items_share_calls_and_nothing_keeps_the_function(shared_cluster):
    def requests():
        return sum(it.metric("tensor_worker_requests_total") for it in workers)

    workers = [shared_cluster.operator.workers["worker", it] for it in (0, 1)]
    square, before = jax.jit(lambda x: x * x), requests()
    assert list(map(int, shared_cluster.map(square, range(2000)))) == [it**2 for it in range(2000)]
    assert requests() - before < 2000
    assert shared_cluster.submit(jax.jit(lambda: None)).result() is None
    square = weakref.ref(square)
    gc.collect()
    assert square() is None


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (jnp.linalg.cholesky, "needs a custom call, lapack_spotrf"),
        (lambda x: jax.pure_callback(np.sin, x, x), "needs a host callback, .*python_cpu_callback"),
        (lambda x: jax.debug.print("{}", x), "needs a host callback"),
    ],
    ids=["a custom call", "a callback", "printing"],
)
def test_what_only_jaxlib_can_run_is_named_with_both_versions(shared_cluster, function, said):
    def solve(x):
        return function(x)

    with pytest.raises(ValueError, match=f"the function solve {said}.*{VERSIONS}"):
        shared_cluster.submit(jax.jit(solve), np.eye(3))


def test_an_op_that_the_workers_stablehlo_lacks_is_named_with_both_versions(shared_cluster):
    def shrink(x):
        return x.astype(jnp.float8_e3m4).astype(x.dtype)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "STABLEHLO", "1.6.0")  # That type came with 1.7.
        with pytest.raises(
            ValueError, match=f"shrink cannot be written in .*the op convert.*{VERSIONS}"
        ):
            shared_cluster.submit(jax.jit(shrink), 1.0)


def test_a_module_that_a_worker_cannot_read_is_named_with_both_versions(shared_cluster):
    def double(x):
        return x * 2

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "portable", lambda *_: b"ML\xefR from the future")
        future = shared_cluster.submit(jax.jit(double), 1.0)
    with pytest.raises(Exception, match=f"a worker cannot run JAX's double; {VERSIONS}"):
        future.result()


def test_the_manuals_program_works_as_written(shared_cluster, monkeypatch):
    page = (ROOT / "docs/jax.md").read_text()
    (text,), names = re.findall(r"```python\n(.*?)```", page, re.S), {}
    connect = partial(tensor_operator.connect, gateway=shared_cluster.operator.address)
    monkeypatch.setattr(tensor_operator, "connect", connect)
    exec(text, names)
    areas = [float(it["area"]) for it in names["results"]]
    assert len(set(areas)) == 8 and areas == pytest.approx([np.pi] * 8, abs=0.03)


def test_a_jax_outside_the_range_is_named():
    with pytest.raises(RuntimeError, match=r"needs JAX 0\.6 to .* has JAX 0\.5\.3"):
        private.check_version("0.5.3")
    with pytest.warns(RuntimeWarning, match=r"untested with 1\.0\.0"):
        private.check_version("1.0.0")
