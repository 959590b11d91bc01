"""Chooses the workers for one training, and notices when one of them is gone, frozen or slow."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress
from typing import TypeVar

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from .._errors import ClusterError
from .._gateway.membership import Task
from .._scheduling.scheduler import Demand
from . import messages
from .channel import Call, SessionLostError
from .kinds import Kinds
from .master import Request, Session
from .registry import TaskRegistry
from .stragglers import Trial, too_slow

T = TypeVar("T")
_POLL_SECONDS = 0.1
# A call that has taken this long, and twice what steps do, has its tasks checked.
_CHECK_SECONDS = 1
_PROBE_SECONDS = 3
# A slow worker is left out for this long, and twice as long each further time.
_EXCLUSION_SECONDS = 60
# The work by which workers are timed is products of square matrices of this size.
_SIDE = 512
_TIMING_SECONDS = 5
# A transfer of more bytes is timed, and shows its progress once it has taken this long.
LARGE_BYTES = 2**20
_PROGRESS_AFTER_SECONDS = 2

log = logging.getLogger("tensor_operator")


class Workers:
    """The workers of one call of Keras, chosen from a job's tasks. A task counts once for each GPU.

    Args:
        overdue: Given the seconds that have passed without a worker, returns any error for that.
    """

    def __init__(
        self,
        registry: TaskRegistry,
        demand: Demand,
        overdue: Callable[[float], ClusterError | None],
        *,
        is_verbose: bool,
    ) -> None:
        self.registry, self.demand, self._job = registry, demand, demand.job
        self._overdue, self._is_verbose = overdue, is_verbose
        self._chosen: Sequence[Task] = []
        self._claimed: set[Task] = set()  # The chosen tasks, and those that hold a snapshot.
        self._excluded: dict[Task, tuple[float, int]] = {}  # Until when, and for which time.
        self.kinds = Kinds()
        self.step_seconds = 0.0
        # The bytes a second of the last large transfer. Until one, we assume a slow network.
        self.rate = 1e6

    def say(self, line: str) -> None:
        log.info("%s", line)
        if self._is_verbose:
            print(line, file=sys.stderr, flush=True)

    @contextmanager
    def transfer(self, what: str, size: int) -> Iterator[Callable[[int], object]]:
        """Yields a function to tell of bytes moved. A long transfer shows its progress."""
        if size <= LARGE_BYTES:
            yield lambda _: None
            return
        units = {"unit": "B", "unit_scale": True}
        timing = {"mininterval": 1, "delay": _PROGRESS_AFTER_SECONDS}
        with tqdm(desc=what, total=size, disable=not self._is_verbose, **units, **timing) as bar:
            yield bar.update

    def note_transfer(self, size: int, seconds: float) -> None:
        if size > LARGE_BYTES:
            self.rate = size / seconds

    def raise_if_disconnected(self) -> None:
        """Raises ClusterError if someone has disconnected this client."""
        self.registry.gateway.raise_if_disconnected()

    def ready(self) -> list[Task]:
        ready, now = self.registry.ready(self._job), time.monotonic()
        quick = [it for it in ready if it not in self._excluded or self._excluded[it][0] < now]
        return quick or ready

    def are_best(self, most: int) -> bool:
        """Whether the chosen ones are all still to be used, and no others could help."""
        ready, chosen = self.ready(), set(self._chosen)
        ours = set(filter(self._is_our_share, ready))
        is_fair = chosen <= ours or ours <= chosen
        return is_fair and chosen <= set(ready) and len(self._chosen) >= min(most, len(ready))

    def holds_up_a_drain(self) -> bool:
        return not self._claimed.isdisjoint(self.registry.draining())

    def choose(self, most: int) -> Sequence[Task]:
        """Waits for a worker, and returns up to so many. The earlier ones stay claimed too."""
        registry, began, before = self.registry, time.monotonic(), self._chosen
        with registry.changed:
            while not self.ready():
                self.raise_if_disconnected()
                if not registry.awaits_any(self._job):
                    self.release()  # A worker's replacement may be waiting for it to go.
                if error := self._overdue(time.monotonic() - began):
                    raise error
                registry.changed.wait(_POLL_SECONDS)
            # Workers that are being asked all answer at about the same time.
            registry.changed.wait_for(
                lambda: len(self.ready()) >= most or not registry.awaits_any(self._job), 1
            )
            if not (ready := self.ready()):
                return self.choose(most)
            used = registry.claims()
            self._chosen = sorted(
                ready, key=lambda it: (not self._is_our_share(it), it not in before, used[it])
            )[:most]
            self.release(but=[*self._claimed, *self._chosen])
        if set(self._chosen) != set(before):
            count = len(set(self._chosen))
            self.say(f"running on {count} worker{'s' * (count > 1)}")
        return self._chosen

    def release(self, but: Iterable[Task] = ()) -> None:
        self._claimed = set(but)
        self.registry.claim(self, self._claimed)

    def wait(self, call: Call[T], tasks: Sequence[Task]) -> T:
        """Returns a call's result, or raises SessionLostError once that cannot come."""
        checked = time.monotonic()
        while not call.is_done_within(_POLL_SECONDS):
            if gone := [it for it in tasks if not self.registry.is_living(it)]:
                raise SessionLostError(f"{gone[0]} is gone")
            if time.monotonic() - checked > max(_CHECK_SECONDS, 2 * self.step_seconds):
                if not self._pass_health_check(call, tasks) and (
                    frozen := self._frozen(call, tasks)
                ):
                    self.registry.mark_unresponsive(frozen)
                    raise SessionLostError(f"{frozen[0]} does not answer")
                checked = time.monotonic()
        return call.result()

    def explained(self, error: Exception) -> Exception:
        return self.registry.explained(error, self._chosen[0])

    def check(self) -> list[Task]:
        """Returns the tasks in use that do not answer, and leaves them out until they do."""
        probes = {
            it: self.registry.start_probe(it, _PROBE_SECONDS)
            for it in self._claimed
            if self.registry.is_responsive(it)
        }
        silent = sorted(task for task, it in probes.items() if not it.result())
        self.registry.mark_unresponsive(silent)
        return [it for it in dict.fromkeys(self._chosen) if not self.registry.is_responsive(it)]

    def exclude_stragglers(self, trials: Sequence[Trial], shards: int) -> None:
        """Times the chosen workers, and leaves out for a while any that fails every trial."""
        tasks = list(dict.fromkeys(self._chosen))
        spare = [it for it in dict.fromkeys(self.ready()) if it not in tasks]
        timed = tasks if tasks[1:] else tasks + spare[:1]
        slow = set(tasks if timed[1:] else ())
        for trial in trials:
            if slow:
                found = too_slow(self._timed(timed, trial), trial, shards, len(spare))
                slow &= found
        for task in sorted(slow):
            times = self._excluded.get(task, (0, 0))[1]
            seconds = _EXCLUSION_SECONDS * 2**times
            self._excluded[task] = time.monotonic() + seconds, times + 1
            log.warning(
                "%s is much slower than the others, and is left out for %d s", task, seconds
            )

    def _is_our_share(self, task: Task) -> bool:
        """Whether the gateway has assigned a task to us, as it does while several clients train."""
        return task.index in self.registry.gateway.share.get(self._job, ())

    def _pass_health_check(self, call: Call[T], tasks: Sequence[Task]) -> bool:
        """Whether all tasks pass gRPC's health check on their open channels, or the call ends."""
        probes = [
            self.registry.channel(it).call(
                "/grpc.health.v1.Health/Check",
                messages.Empty(),
                messages.Empty,
                lambda _: None,
                timeout=_CHECK_SECONDS,
            )
            for it in set(tasks)
        ]
        with suppress(SessionLostError):
            for check_call in probes:
                while not check_call.is_done_within(0):
                    if call.is_done_within(_POLL_SECONDS / 10):
                        return True
                check_call.result()
            return True
        return False

    def _frozen(self, call: Call[T], tasks: Sequence[Task]) -> list[Task]:
        """The tasks that fail a probe. If all are slow, the network is to blame, and none is."""
        spare = [it for it in self.ready() if it not in tasks][:1]
        probes = {it: self.registry.start_probe(it, _PROBE_SECONDS) for it in {*tasks, *spare}}
        began, is_link_up = time.monotonic(), False
        while True:
            is_over = all(it.done() for it in probes.values())
            if time.monotonic() - began < _PROBE_SECONDS / 2:
                is_link_up = any(it.done() and it.result() for it in probes.values())
            if is_over:
                break
            if call.is_done_within(_POLL_SECONDS / 10):
                return []
        return sorted({it for it in tasks if not probes[it].result()}) if is_link_up else []

    def _timed(self, tasks: Sequence[Task], trial: Trial) -> dict[Task, float]:
        """The seconds that each task takes for a trial, from the request to its response."""
        began, seconds = time.monotonic(), {}

        def work(task: Task) -> None:
            with suppress(SessionLostError):
                # The trial uses no variable, and names a container only to stay unoptimized.
                session = Session([self.registry.channel(task)], container="none")
                try:
                    session.run(_products(session, session.device(task), trial.products)).result()
                    seconds[task] = time.monotonic() - began
                finally:
                    session.close(gracefully=True)

        threads = futures.ThreadPoolExecutor(len(tasks))
        futures.wait([threads.submit(work, it) for it in tasks], _TIMING_SECONDS)
        threads.shutdown(wait=False)
        return dict.fromkeys(tasks, time.monotonic() - began) | seconds


def _products(session: Session, device: str, count: int) -> Request:
    build = session.builder
    shape = build.constant([_SIDE, _SIDE], tf.int32, device)
    each = build.constant(np.float32(1 / _SIDE), tf.float32, device)
    matrix = build.add("Fill", [shape, each], device, T=tf.float32)
    for _ in range(count):
        matrix = build.add("MatMul", [matrix, matrix], device, T=tf.float32)
    return session.request({}, [], [matrix.node])
