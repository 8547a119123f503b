"""The exceptions, one for each status of the C API."""

from __future__ import annotations

import builtins


class Error(RuntimeError):
    """Whatever ringfold raises. The message says what happened, and to whom."""

    rank: int | None = None
    """The rank at fault, if there is one."""


class InvalidArgumentError(Error, ValueError):
    """An argument or a setting of this rank is wrong."""


class MismatchError(Error):
    """The ranks disagree: on a call, on their settings, on the secret or on the version."""


class PeerLostError(Error):
    """A rank crashed, went silent or left. The survivors can `recover`."""


class TimeoutError(Error, builtins.TimeoutError):
    """A rank did not arrive in time."""


class AbortedError(Error):
    """A rank aborted the group, or was interrupted in a call."""


class EvictedError(Error):
    """This rank was silent for so long that the others gave it up."""


class ResourceError(Error):
    """The system refused memory, a descriptor, a thread or an address."""


class DetachedError(Error):
    """A resize has taken this rank out of the group."""


class StateLostError(Error):
    """Every rank that held the job's state is gone."""


class ResizeFailedError(Error):
    """The workers that a resize needs did not come. The group works on at its old size."""


class CoordinatorLostError(Error):
    """The membership cannot change without the coordinator. A group that was whole still is."""
