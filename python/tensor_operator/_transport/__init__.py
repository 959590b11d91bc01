"""Runs graphs that span several workers, in TensorFlow's sessions, and outlasts their loss."""
