"""Turns a traced function into a graph over several workers, which computes what it would alone.

`tracing` makes a `Program`, `planning` follows the batch axis through it with what is in `rules`,
and `cutting` writes the graph. `slices` shares the variables out among the workers, and `owners`
writes the ops that follow them there. Nothing here knows Keras, or talks to a worker.
"""
