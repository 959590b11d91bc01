"""Runs graphs on the workers.

`channel` and `master` call TensorFlow's master service, and `registry` knows which tasks answer.
`functions` runs the pure items of `map`. `state` runs a model's steps, with its variables kept in
the cluster. `eager` is for the programs that need to join TensorFlow's cluster.
"""
