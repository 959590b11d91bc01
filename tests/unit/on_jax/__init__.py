"""The tests of this folder's kind that run with KERAS_BACKEND=jax alone."""
