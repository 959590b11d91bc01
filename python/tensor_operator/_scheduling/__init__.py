"""Decides which worker runs which item of `map` and `submit`, and when an item runs again.

`core` has every rule, as a pure function from an event to actions. `scheduler` drives it with
threads and a clock. Nothing here knows TensorFlow.
"""
