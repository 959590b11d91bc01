"""Runs graphs that span several workers, in TensorFlow's sessions, and outlasts the workers' loss."""
