"""The helper process that talks to the gateway. It ends when its parent closes its stdin."""

import asyncio
import json
import os
import secrets
import sys
import threading
import time
from collections.abc import Coroutine
from contextlib import closing, suppress
from http import HTTPStatus
from typing import Any

from .._progress import own_names
from .dialer import Dialer, HttpSession
from .messages import Update
from .route import Route, split_address
from .tunnels import Tunnel, serve_connect
from .wire import BROKEN, CHUNK_BYTES, Response, Stream

_HEARTBEAT_SECONDS = 2
_SILENCE_SECONDS = 8
_POLL_SECONDS = 20
_RETRY_SECONDS = 0.2


class WrongClusterError(Exception):
    """The gateway at that address belongs to another cluster."""


class ClientProcess:
    """The helper's loops: reports, the membership's long poll, the local proxy and its tunnels."""

    def __init__(self, route: Route, key: str) -> None:
        self._route = route
        # These four are for a parent that runs a TensorFlow server.
        self._has_server = asyncio.Event()
        self._local_port: int | None = None
        self._source_port: int | None = None
        self._context: int | None = None
        self._password = secrets.token_hex(16)
        self._dialer = Dialer(route, key, self._set_problem)
        self._client = secrets.token_hex(16)
        self._path = f"/v1/clients/{self._client}"
        self._report: dict[str, object] = {"pending": {}, "released": []}
        self._report_changed = asyncio.Event()
        self._who, self._since = route.who or own_names(), time.time()
        self._view: Update = {}
        self._tunnels: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        await self._start_proxy()
        jobs = self._follow_parent, self._send_reports, self._watch_membership, self._accept_callers
        duties = [asyncio.create_task(it()) for it in jobs]
        forward = asyncio.create_task(self._dialer.keep_forwarding())
        done, _ = await asyncio.wait(
            [*duties, forward] if self._route.kubectl else duties,
            return_when=asyncio.FIRST_COMPLETED,
        )
        for duty in duties:
            duty.cancel()
        errors = [duty.exception() for duty in done]
        if error := next(filter(None, errors), None):
            self._set_problem(str(error) or repr(error))
        if "address" in self._view:
            died = self._context is not None and error is None
            target = f"{self._path}?context={self._context}" if died else self._path
            with closing(HttpSession(self._dialer)) as session, suppress(*BROKEN):
                # The last report says how the trainings have ended.
                await asyncio.wait_for(
                    session.request("DELETE", target, self._body(), timeout=1), 1
                )
        forward.cancel()
        await asyncio.gather(forward, return_exceptions=True)

    async def _start_proxy(self) -> None:
        def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            local = Stream(reader, writer)
            self._keep(serve_connect(self._dialer, self._client, self._password, local))

        self._proxy = await asyncio.start_server(
            serve, "127.0.0.1", 0, backlog=1024, limit=CHUNK_BYTES
        )

    def _proxy_url(self) -> str:
        if self._route.direct and not self._dialer.certificate.in_use:
            # The gateway tells clients apart by the user name.
            return f"http://{self._client}@{self._route.gateway}"
        return f"http://{self._password}@127.0.0.1:{self._proxy.sockets[0].getsockname()[1]}"

    def _keep(self, tunnel: Coroutine[object, None, None]) -> None:
        task = asyncio.create_task(tunnel)
        self._tunnels.add(task)
        task.add_done_callback(self._tunnels.discard)

    def _send_update(self, message: Update) -> None:
        with suppress(OSError):  # The parent is gone, and `_follow_parent` ends this process.
            sys.stdout.buffer.write(json.dumps(message).encode() + b"\n")
            sys.stdout.buffer.flush()

    def _set_problem(self, problem: str | None) -> None:
        self._send_update({"problem": problem})

    def _update_view(self, change: Update) -> None:
        if (view := self._view | change) != self._view:
            self._view = view
            if {"membership", "address"} <= view.keys():
                tls = self._dialer.certificate.in_use
                self._send_update(view | {"proxy": self._proxy_url(), "tls": tls})

    async def _follow_parent(self) -> None:
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

        def read() -> None:
            """Reads standard input on a thread, as asyncio cannot do so on every system."""
            with suppress(RuntimeError), open(sys.stdin.fileno(), "rb", closefd=False) as pipe:
                for line in pipe:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
                loop.call_soon_threadsafe(lines.put_nowait, b"")

        threading.Thread(target=read, daemon=True).start()
        while (line := await lines.get()).endswith(b"\n"):
            message = json.loads(line)
            if "goodbye" in message:
                self._context = None
                return
            if server := message.get("server"):
                self._local_port, self._context = server["port"], server["context"]
                self._source_port = server["source"]
                self._has_server.set()
            self._report = message.get("report", self._report)
            self._report_changed.set()
        self._report["died"] = True

    async def _send_reports(self) -> None:
        """Sends each report, and a heartbeat that keeps our port and finds a dead port-forward."""
        session, share = HttpSession(self._dialer), None
        while True:
            self._report_changed.clear()
            is_pure = not self._has_server.is_set()
            try:
                response = await session.request(
                    "PUT", self._path, self._body(), timeout=_SILENCE_SECONDS
                )
                if response.status == HTTPStatus.GONE:
                    self._send_update({"dismissed": True})
                    await asyncio.Future()  # The tunnels stay, for a training to fetch its state.
                document = _document(response)
                if share != (share := document.get("share", {})):
                    self._send_update({"share": share})
                self._update_view({"address": "" if is_pure else document["address"]})
            except (*BROKEN, ValueError, KeyError) as error:
                self._set_problem(f"no usable answer from the gateway: {error!s:.300}".strip(": "))
                if time.monotonic() - self._dialer.last_heard > _SILENCE_SECONDS:
                    self._dialer.end_forward()
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            self._set_problem(None)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._report_changed.wait(), _HEARTBEAT_SECONDS)

    def _body(self) -> bytes:
        # In a pod, this process is likely to die along with its parent.
        report = self._report | ({"context": self._context} if self._route.direct else {})
        report |= {"pure": not self._has_server.is_set(), "age": round(time.time() - self._since)}
        report["who"] = self._who
        return json.dumps(report, separators=(",", ":")).encode()

    async def _poll(self, session: HttpSession, path: str, after: int | None) -> Any:
        """One long poll's document, or None after a failure, which the heartbeat will report."""
        query = "" if after is None else f"?after={after}&timeout={_POLL_SECONDS}"
        try:
            return _document(await session.request("GET", path + query, timeout=_POLL_SECONDS + 10))
        except (*BROKEN, ValueError):
            await asyncio.sleep(_RETRY_SECONDS)
            return None

    async def _watch_membership(self) -> None:
        session, generation = HttpSession(self._dialer), None
        while True:
            membership = await self._poll(session, "/v1/membership", generation)
            generation = membership["generation"] if membership else None
            if membership is None:
                continue
            found = Route(membership["cluster"], self._route.namespace and membership["namespace"])
            if (found.name, found.namespace) != (self._route.name, self._route.namespace):
                raise WrongClusterError(f"that gateway belongs to {found}")
            self._update_view({"membership": membership})

    async def _accept_callers(self) -> None:
        await self._has_server.wait()
        session, last = HttpSession(self._dialer), 0
        while True:
            waiting = await self._poll(session, f"{self._path}/callers", last)
            for last in waiting["tunnels"] if waiting else ():
                self._keep(self._accept(last))

    async def _accept(self, tunnel: int) -> None:
        port = self._local_port or split_address(self._view["address"])[1]
        with suppress(*BROKEN):  # The gateway soon drops a tunnel that nobody takes.
            source = self._source_port
            local = await (
                Stream.open_from(source, port) if source else Stream.open("127.0.0.1", port)
            )
            await Tunnel(self._dialer, f"{self._path}/tunnels/{tunnel}", local).run()


def _document(response: Response) -> Any:
    if response.status != 200:
        raise ConnectionError(str(response))
    return json.loads(response.body)


def main(route: str) -> None:
    async def run() -> None:
        await ClientProcess(Route(**json.loads(route)), os.environ.pop("TENSOR_KEY")).run()

    asyncio.run(run())
    os._exit(0)  # Python would complain of what it could not flush to a parent that has died.
