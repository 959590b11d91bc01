"""For each line of input, an environment as JSON, reads a cluster's state through the package."""

import json
import os
import sys

import tensor_operator

for line in sys.stdin:
    os.environ.clear()
    os.environ.update(json.loads(line))
    try:
        tensor_operator.wait("demo", timeout=0)
        print("outcome: ok", flush=True)
    except tensor_operator.ClusterError as error:
        print(f"outcome: {error}", flush=True)
