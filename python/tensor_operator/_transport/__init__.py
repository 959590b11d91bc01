"""Runs graphs on the workers.

`channel` and `master` call TensorFlow's master service, and `registry` knows which tasks respond.
`items` and `pure` run the items of `map`. `state` runs a model's steps through `pipeline`, with its
variables kept on the workers. `eager` is for work that needs to join TensorFlow's cluster.
"""
