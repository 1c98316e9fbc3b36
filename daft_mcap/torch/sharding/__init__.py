"""Sharding and shuffling, as pure functions of indexes: no I/O and no PyTorch.

Checkpoints count the samples that a worker has read, so within a version of their format no order may change. Only
`choose_layout` is free to, since a checkpoint stores what it chose.
"""
