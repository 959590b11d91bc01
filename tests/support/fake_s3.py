"""Servers that stand before an S3 server, or in its place, to make requests fail."""

import http.client
import http.server
import threading
from contextlib import closing, contextmanager

import tensor_operator
import tensorflow as tf

read = tf.function(lambda url: tf.io.read_file(url))


@contextmanager
def connected(operator, variables, *jobs):
    for job in jobs or ["worker"]:
        operator.add(job, operator.replicas.get(job, 0), **variables)
    with tensor_operator.connect("demo", gateway=operator.address) as cluster:
        yield cluster


@contextmanager
def fake_server(handler, context=None, port=0):
    with http.server.ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        if context:
            context.set_alpn_protocols(["http/1.1"])
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def proxy_to(s3, intercept):
    """`intercept` is given each request, and returns a status and a body, or None to pass it on."""

    class Proxy(http.server.BaseHTTPRequestHandler):
        def serve(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if answer := intercept(self):
                status, body, headers = *answer, [("Content-Length", len(answer[1]))]
            else:
                with closing(http.client.HTTPConnection("127.0.0.1", s3.port)) as real:
                    real.request(self.command, self.path, self.body, dict(self.headers))
                    reply = real.getresponse()
                    status, body, headers = reply.status, reply.read(), reply.getheaders()
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    return Proxy


def error_body(code):
    return f"<Error><Code>{code}</Code><Message>On purpose.</Message></Error>".encode()
