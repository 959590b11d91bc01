"""The pattern of the words in which an error names the versions of JAX and of the workers."""

import re

import jax

from support.loopback import WORKERS_VERSION

VERSIONS = re.escape(f"this program has JAX {jax.__version__}, and worker-")
VERSIONS += rf"\d has TensorFlow {re.escape(WORKERS_VERSION)}"
