"""An external metrics API that serves one gauge file: external_metrics.py PORT PEM FILE"""

import json
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

VERSION = "external.metrics.k8s.io/v1beta1"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        reply: dict[str, object] = {"apiVersion": "v1", "kind": "APIResourceList"}
        reply |= {"groupVersion": VERSION, "resources": []}
        if "/namespaces/" in self.path:
            name, value = Path(sys.argv[3]).read_text().split()
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            item = {"metricName": name, "value": value, "timestamp": now}
            reply = {"apiVersion": VERSION, "kind": "ExternalMetricValueList", "items": [item]}
        self.send_response(200 if self.path.startswith(f"/apis/{VERSION}") else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def main() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[2])
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    print("listening", file=sys.stderr, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
