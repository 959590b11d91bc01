"""An HTTP proxy that leads every CONNECT to the local API server, and prints what it was sent."""

import os
import socket
import socketserver
import threading
from contextlib import suppress


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        print(self.request.recv(65536), flush=True)
        with socket.create_connection(("127.0.0.1", int(os.environ["CLUSTER_PORT"]))) as server:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(server, self.request), daemon=True).start()
            copy(self.request, server)


with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
    print(f"port {proxy.server_address[1]}", flush=True)
    proxy.serve_forever()
