"""Judgements on what Kube.record() saw."""

from datetime import datetime
from itertools import pairwise

from support.kube import is_serving


def fewest_serving(states):
    return min(sum(map(is_serving, pods.values())) for _, pods in states)


def size_changes(states, pool="demo-worker"):
    """(time, change) for each change of a pool's size."""
    sizes = [(time, pools[pool]["spec"]["replicas"]) for time, pools in states if pool in pools]
    return [(time, new - old) for (_, old), (time, new) in pairwise(sizes) if new != old]


def most_within(changes, period):
    """The largest net change in any one period."""
    return max(
        abs(sum(change for time, change in changes if start <= time < start + period))
        for start, _ in changes
    )


def seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()
