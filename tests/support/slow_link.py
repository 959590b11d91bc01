"""A relay on loopback that is as slow as a laptop's link. As a program: slow_link.py TO_PORT.

It prints its own port, and then, for each line of input, the bytes so far up and down.
"""

import asyncio
import subprocess
import sys
import time
from contextlib import suppress

BYTES_A_SECOND = 50e6 / 8
ROUND_TRIP_SECONDS = 0.03
QUEUE_SECONDS = 0.05  # A sender has to wait once this much is queued, as at a router.


class SlowLink:
    """The relay, in a process of its own."""

    def __init__(self, to_port):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([sys.executable, __file__, str(to_port)], **pipes)
        self.port = int(self._process.stdout.readline())

    def carried(self):
        print(file=self._process.stdin, flush=True)
        return [int(it) for it in self._process.stdout.readline().split()]

    def close(self):
        self._process.communicate()


class Direction:
    """All connections share it."""

    def __init__(self):
        self.carried, self._free_at = 0, 0.0

    async def relay(self, reader, writer):
        on_their_way = asyncio.Queue()

        async def deliver():
            while True:
                due, chunk = await on_their_way.get()
                await asyncio.sleep(max(0, due - time.monotonic()))
                if not chunk:
                    return writer.close()
                writer.write(chunk)

        delivering = asyncio.create_task(deliver())
        with suppress(OSError):
            while chunk := await reader.read(2**16):
                self.carried += len(chunk)
                self._free_at = max(self._free_at, time.monotonic()) + len(chunk) / BYTES_A_SECOND
                on_their_way.put_nowait((self._free_at + ROUND_TRIP_SECONDS / 2, chunk))
                await asyncio.sleep(max(0, self._free_at - QUEUE_SECONDS - time.monotonic()))
                await writer.drain()
        on_their_way.put_nowait((0, b""))
        await delivering


async def main(to_port):
    up, down = Direction(), Direction()

    async def serve(reader, writer):
        await asyncio.sleep(ROUND_TRIP_SECONDS)  # That is TCP's handshake.
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", to_port)
            await asyncio.gather(up.relay(reader, far_writer), down.relay(far_reader, writer))
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        print(up.carried, down.carried, flush=True)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
