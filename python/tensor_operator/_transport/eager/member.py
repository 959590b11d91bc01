"""Joins one connection's cluster, and leaves it again. A process can be a member of only one."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

import tensorflow as tf

from ..._change_lock import change_lock
from ..._errors import ClusterError
from ..._gateway import GatewayClient
from ..._scheduling.scheduler import Scheduler
from . import context, loopback
from .reconciler import MembershipReconciler
from .runners import Explain, Runners

_one_member = threading.Lock()


def can_join() -> bool:
    return not loopback.obstacle() and not _one_member.locked()


class Member:
    """This process as a member of the cluster. `need` names the cause, for any error."""

    def __init__(
        self, gateway: GatewayClient, scheduler: Scheduler, explain: Explain, need: str
    ) -> None:
        loopback.check_system(need)
        if not _one_member.acquire(blocking=False):
            raise ClusterError(
                f"{need} needs this process to join the cluster, and another of its connections has"
                " done so; close that one first"
            )
        with ExitStack() as undo:
            undo.callback(_one_member.release)
            with change_lock, tf.init_scope():
                port = context.start_server()
            gateway.take_calls(port, loopback.source_port(), context.context_id())
            undo.callback(context.Environment(gateway.proxy, fail_fast=True).restore)
            self.reconciler = MembershipReconciler(gateway, scheduler)
            self.runners = Runners(explain)
            undo.callback(self.reconciler.stop)
            self.leave: Callable[[], None] = undo.pop_all().close
