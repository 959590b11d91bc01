"""Connects in a network of its own, and prints which of its ports a second network can reach."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from contextlib import closing

import tensor_operator
import tensorflow as tf
from support.loopback import Loopback, listening
from tensor_operator._gateway.wire import Stream
from tensor_operator._transport.eager import context, loopback

FROM_NEXT_DOOR = """
ip link add there type veth peer here netns $PPID
ip address add 192.0.2.2/24 dev there && ip link set there up
nsenter --net --target $PPID sh -c 'ip address add 192.0.2.1/24 dev here && ip link set here up'
options=connect-timeout=5,reuseaddr,sourceport=$SOURCE
for port; do socat /dev/null TCP:192.0.2.1:$port,$options 2>/dev/null; echo $?; done
"""

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with closing(Loopback()) as operator, socket.create_server(("", 0)) as control:
    operator.add("ps", 0)
    operator.add("worker", 0)
    if sys.argv[1] == "connect":
        cluster = tensor_operator.connect("demo", gateway=operator.address)
        cluster.devices()
        port = context.start_server()
    else:
        # A strategy cannot run here, as it would listen on the port that the gateway leased it.
        with socket.create_server(("", 0)) as spare:
            port = spare.getsockname()[1]
        loopback.confine_when_it_listens(port)
        server = tf.distribute.Server({"chief": [f"localhost:{port}"]})
        for thread in [it for it in threading.enumerate() if it.name == "loopback"]:
            thread.join()
    asyncio.run(Stream.open_from(loopback.source_port(), port))  # It does listen.
    assert not listening("127.0.0.1", port)
    ports = [str(control.getsockname()[1]), str(port)]
    # Another machine may choose any port to call from.
    source = f"SOURCE={loopback.source_port()}"
    codes = subprocess.check_output(
        ["env", source, "unshare", "--net", "sh", "-c", FROM_NEXT_DOOR, "sh", *ports]
    )
    reached = [code == b"0" for code in codes.split()]
    print(json.dumps(dict(zip(["an open port", "TensorFlow"], reached, strict=True))))
    if sys.argv[1] == "connect":
        cluster.close()
