"""Allreduce, broadcast and barrier between the processes of a training job.

Under `ringfold run -n 4 -- python train.py`, `init` joins the other three. By itself a process is a
group of one::

    group = ringfold.init()
    group.broadcast(weights, root=0)
    group.allreduce(gradients, op="avg")
    step = group.allreduce(step, op="max")

Every rank must make the same calls in the same order. If they do not, or if one dies or stays away,
the others get an `Error` that names it.
"""

from ._errors import (
    AbortedError,
    CoordinatorLostError,
    DetachedError,
    Error,
    EvictedError,
    InvalidArgumentError,
    MismatchError,
    PeerLostError,
    ResizeFailedError,
    ResourceError,
    StateLostError,
    TimeoutError,
)
from ._files import get_include, get_library_dir
from ._native import (
    Buffer,
    Change,
    Counters,
    Gradient,
    GradientSet,
    Group,
    Path,
    Request,
    __version__,
    init,
)

__all__ = [
    "AbortedError",
    "Buffer",
    "Change",
    "CoordinatorLostError",
    "Counters",
    "DetachedError",
    "Error",
    "EvictedError",
    "Gradient",
    "GradientSet",
    "Group",
    "InvalidArgumentError",
    "MismatchError",
    "Path",
    "PeerLostError",
    "Request",
    "ResizeFailedError",
    "ResourceError",
    "StateLostError",
    "TimeoutError",
    "__version__",
    "get_include",
    "get_library_dir",
    "init",
]

for _name in __all__:
    if _name.endswith("Error"):
        globals()[_name].__module__ = __name__
del _name
