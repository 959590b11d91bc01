"""Where a run stands, as read from its objects and from its script's progress. No I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .._kube.api import Object, conditions_of
from . import manifests

ENDINGS = ("Succeeded", "Failed", "Cancelled")


@dataclass(frozen=True)
class Status:
    """A run's state. The fields from `model` on describe its latest `fit`, if it has begun one.

    Attributes:
        phase: Pending, Running, Suspended, Succeeded, Failed or Cancelled.
        message: What it waits for, or how it ended.
        restarts: How many times its pod was replaced.
        epoch: This and `step` count from 1, as Keras' own lines do.
        logs: The latest of Keras' logs, with those of the last validation.
    """

    phase: str
    message: str = ""
    restarts: int = 0
    model: str | None = None
    epoch: int | None = None
    epochs: int | None = None
    step: int | None = None
    steps: int | None = None
    logs: Mapping[str, float] = field(default_factory=dict)
    steps_per_second: float | None = None
    seconds_left: int | None = None

    @property
    def has_ended(self) -> bool:
        return self.phase in ENDINGS


def status_of(run: Object, pool: Object | None, pod: Object | None = None) -> Status:
    restarts = (pool or {}).get("status", {}).get("group", {}).get("restarts", 0)
    conditions = conditions_of(run)
    active = {name: it["message"] for name, it in conditions.items() if it["status"] == "True"}
    for phase in ("Succeeded", "Failed"):
        if phase in active:
            return Status(phase, active[phase], restarts)
    if run["spec"].get("suspend"):
        reason = run["metadata"].get("annotations", {}).get(manifests.HOLD)
        if reason == manifests.SHIPPING:
            return Status("Pending", "`start` has not finished shipping its folder")
        return Status("Cancelled" if reason == manifests.CANCELLED else "Suspended", "", restarts)
    # A pod that has just ended counts as Running, until the operator sets Succeeded or Failed.
    if (is_running(pod) or "terminated" in state_of(pod)) if pod else "Ready" in active:
        return Status("Running", "", restarts)
    wait = active.get("Degraded") or active.get("Progressing") or "waiting for its pod"
    return Status("Pending", wait.removeprefix(f"job {manifests.JOB}: "), restarts)


def with_progress(status: Status, progress: Object | None) -> Status:
    if not progress:
        return status
    logs = {name: math.nan if it is None else it for name, it in progress["logs"].items()}
    is_live = status.phase == "Running"
    return replace(
        status,
        **{it: progress[it] for it in ("model", "epoch", "epochs", "step", "steps")},
        logs=logs,
        steps_per_second=progress.get("stepsPerSecond") if is_live else None,
        seconds_left=progress.get("secondsLeft") if is_live else None,
    )


def state_of(pod: Object) -> Object:
    """The state of a pod's main container, with one of the keys waiting, running and terminated."""
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((it["state"] for it in statuses if it["name"] == manifests.CONTAINER), {})


def is_running(pod: Object) -> bool:
    return "running" in state_of(pod) and "deletionTimestamp" not in pod["metadata"]


def wait_of(pod: Object) -> str:
    """Why a pod is not running yet."""
    waiting = state_of(pod).get("waiting", {})
    unmet = [it.get("message") for it in conditions_of(pod).values() if it["status"] == "False"]
    return str(waiting.get("message") or waiting.get("reason") or next(filter(None, unmet), ""))
