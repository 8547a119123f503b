"""ringfold for TensorFlow and Keras. It is plain Python, and tied to no build of them."""

from ._host import unwrap_errors
from ._operations import allreduce, barrier, broadcast, rank, resize, set_tree, size

__all__ = [
    "allreduce",
    "barrier",
    "broadcast",
    "rank",
    "resize",
    "set_tree",
    "size",
    "unwrap_errors",
]
