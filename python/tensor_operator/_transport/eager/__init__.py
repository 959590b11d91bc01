"""Makes this process a member of TensorFlow's cluster, which is loaded only for work that needs it.

That is `devices()`, variables on `ps`, `ClusterResolver`, and functions that write this process's
variables or call its Python. It starts a server here, and sets variables of the process.
"""
