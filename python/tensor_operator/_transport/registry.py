"""Tracks which of the cluster's tasks are ready and responsive, and keeps a channel to each."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Set
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

import tensorflow as tf

from .._gateway import GatewayClient, View
from .._gateway.membership import DRAINING, READY, Task
from . import messages
from .channel import Channel, SessionLostError
from .master import explained

_PROBE_SECONDS = 5
_RETRY_SECONDS = 0.25


class TaskRegistry:
    """The usable tasks of the jobs that `follow` was given. Thread-safe.

    Args:
        listener: Is given the usable devices and the living tasks, whenever either changes.
    """

    def __init__(
        self, gateway: GatewayClient, listener: Callable[[list[Task], Set[Task]], None]
    ) -> None:
        self.gateway, self._listener = gateway, listener
        self.changed = threading.Condition()
        self._membership = gateway.view.membership
        self._ready: dict[str, list[Task]] = {}
        self._channels: dict[Task, Channel] = {}
        self._responsive: dict[Task, list[Task]] = {}  # Each has a copy of itself for every GPU.
        self._awaited: set[Task] = set()  # Each of these has a thread that waits for its answer.
        self._silent: set[Task] = set()  # These are the awaited ones that failed to answer once.
        self._claims: dict[object, Set[Task]] = {}
        self.is_closed = False
        gateway.on_change(self._on_view)

    def follow(self, job: str) -> None:
        if job not in self._ready:
            with self.changed:
                self._ready.setdefault(job, [])
                self._update()

    def ready(self, job: str) -> list[Task]:
        """The job's usable tasks in order, each once for every GPU that it has."""
        return self._ready[job]

    def awaits_any(self, job: str) -> bool:
        with self.changed:
            return any(it.job == job for it in self._awaited)

    def wait_until_asked(self, tasks: Set[Task]) -> None:
        """Waits until each task has answered or has failed to, however slow the link is."""
        with self.changed:
            self.changed.wait_for(lambda: tasks.isdisjoint(self._awaited - self._silent))

    def is_responsive(self, task: Task) -> bool:
        """Whether a task responded when last asked, which a draining one may have too."""
        return task in self._responsive

    def is_living(self, task: Task) -> bool:
        return task in self._membership.states and not self.is_closed

    def channel(self, task: Task) -> Channel:
        with self.changed:
            if not self.is_living(task):
                raise SessionLostError(f"{task} is gone")
            if task not in self._channels:
                self._channels[task] = Channel(task, self.gateway.proxy)
            return self._channels[task]

    def start_probe(
        self,
        task: Task,
        seconds: float = _PROBE_SECONDS,
        then: Callable[["Future[bool]"], None] | None = None,
    ) -> "Future[bool]":
        """Probes a task with a new connection, on a thread that then calls `then`."""
        result: Future[bool] = Future()
        if then:
            result.add_done_callback(then)

        def find_out() -> None:
            result.set_result(self.gateway.probe(task, seconds))

        threading.Thread(target=find_out, name="probe", daemon=True).start()
        return result

    def explained(self, error: Exception, task: Task) -> Exception:
        """The same error, or a clearer one if the task can still be asked what it lacks."""
        with suppress(SessionLostError):
            return explained(error, self.channel(task))
        return error

    def mark_unresponsive(self, tasks: Iterable[Task]) -> None:
        """Stops listing these tasks, until they answer again."""
        with self.changed:
            for task in tasks:
                self._responsive.pop(task, None)
            self._update()

    def claim(self, user: object, tasks: Iterable[Task]) -> None:
        """Notes all the tasks that a training uses, which are then not released."""
        with self.changed:
            self._claims[user] = set(tasks)
            if not self._claims[user]:
                del self._claims[user]

    def claims(self) -> Counter[Task]:
        with self.changed:
            return Counter(task for tasks in self._claims.values() for task in tasks)

    def draining(self) -> set[Task]:
        """The draining tasks. Once a task is among them, it is no longer listed as ready."""
        with self.changed:
            return self._membership.tasks(DRAINING)

    def close(self) -> None:
        with self.changed:
            # A new task gets a second to answer, as gRPC prints an error if a handshake is cut.
            self.changed.wait_for(lambda: not self._awaited, 1)
            self.is_closed = True
            self._update()

    def _on_view(self, view: View) -> None:
        with self.changed:
            self._membership = view.membership
            self._update()

    def _update(self) -> None:
        for task in [it for it in self._channels if not self.is_living(it)]:
            self._channels.pop(task).close()
            self._responsive.pop(task, None)
        tasks = [] if self.is_closed else sorted(self._membership.tasks(READY))
        for job in self._ready:
            own = [it for it in tasks if it.job == job]
            self._ready[job] = [it for task in own for it in self._responsive.get(task, ())]
            for task in set(own) - self._responsive.keys() - self._awaited:
                self._awaited.add(task)
                threading.Thread(target=self._await, args=[task], daemon=True).start()
        devices = [it for each in self._ready.values() for it in each]
        self._listener(devices, self._membership.states.keys())
        self.changed.notify_all()

    def _await(self, task: Task) -> None:
        while True:
            devices = self._devices_of(task)
            with self.changed:
                is_ready = self.is_living(task) and self._membership.states[task] == READY
                if devices or not is_ready:
                    self._awaited.remove(task)
                    self._silent.discard(task)
                    self._responsive |= {task: devices} if devices and is_ready else {}
                    return self._update()
                if task not in self._silent:
                    self._silent.add(task)
                    self.changed.notify_all()
                self.changed.wait(_RETRY_SECONDS)

    def _devices_of(self, task: Task) -> list[Task]:
        """A task once for each of its GPUs, or just once. It is empty if the task is silent."""
        with suppress(SessionLostError, tf.errors.OpError):
            # An old connection may work although new ones are refused, as in a change of CA.
            if task in self._channels and not self.gateway.probe(task):
                return []
            gpus = self.channel(task).call(
                "/tensorflow.WorkerService/GetStatus",
                messages.Empty(),
                messages.Status,
                lambda status: sum(it.device_type == "GPU" for it in status.devices),
                timeout=_PROBE_SECONDS,
            )
            return [replace(task, gpu=it) for it in range(gpus.result())] or [task]
        return []
