"""ringfold for TensorFlow and Keras. It is plain Python, and tied to no build of them.

`Trainer` wraps an optimizer, and `Callback` and `SessionHook` run its loop inside `fit` or a
monitored session. The functions are a group's calls as operations, which ranks match by name.
"""

from ._callback import Callback
from ._hook import SessionHook
from ._host import unwrap_errors
from ._operations import allreduce, barrier, broadcast, rank, resize, set_tree, size
from ._trainer import Trainer

__all__ = [
    "Callback",
    "SessionHook",
    "Trainer",
    "allreduce",
    "barrier",
    "broadcast",
    "rank",
    "resize",
    "set_tree",
    "size",
    "unwrap_errors",
]
