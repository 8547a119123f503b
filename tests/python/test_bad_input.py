"""What one rank gets wrong is explained to it, and ends the others' wait."""

import pickle
import re
from pathlib import Path

import numpy as np
from job import OnlyDLPack, meeting, raises, ranks, same, script, total, values

import ringfold
from ringfold import InvalidArgumentError


def read_only():
    data = np.ones(4)
    data.flags.writeable = False
    return data


class Sparse:
    def __dlpack__(self, **options):
        raise BufferError("only strided tensors can be exported")


def used_capsule():
    capsule = np.ones(4).__dlpack__()
    exporter = type("Exporter", (), {"__dlpack__": lambda *_, **__: capsule})
    np.from_dlpack(exporter())
    return capsule


GOOD = np.ones(4)
MISTAKES = {
    "data is read-only": lambda group: group.allreduce(read_only()),
    "out is read-only": lambda group: group.allreduce(GOOD, out=OnlyDLPack(read_only())),
    "is read-only": lambda group: group.broadcast(b"text", 0),
    "byte-swapped": lambda group: group.allreduce(GOOD.astype(GOOD.dtype.newbyteorder())),
    "complex numbers": lambda group: group.allreduce(GOOD.astype(complex)),
    "DLPack's code 5": lambda group: group.allreduce(OnlyDLPack(GOOD.astype(complex))),
    "Python objects": lambda group: group.allreduce(GOOD.astype(object)),
    "strings or records": lambda group: group.allreduce(np.zeros(2, "f4,i4")),
    "unsupported kind": lambda group: group.allreduce(np.zeros(2, "datetime64[s]")),
    "only strided tensors": lambda group: group.allreduce(Sparse()),
    "has been used": lambda group: group.allreduce(used_capsule()),
    "is a list, which has neither": lambda group: group.allreduce([1.0, 2.0]),
    "is a NoneType": lambda group: group.allreduce(None),
    "share memory": lambda group: group.allreduce(np.ndarray(4, float, GOOD, strides=[0])),
    "fits in 64 bits": lambda group: group.allreduce(2**63),
    "op is 'mean'": lambda group: group.allreduce(GOOD, op="mean"),
    "avg": lambda group: group.allreduce(GOOD.astype(int), op="avg"),
    "scale is 'big'": lambda group: group.allreduce(GOOD, scale="big"),
    "timeout is nan": lambda group: group.barrier(timeout=float("nan")),
    "root is -1": lambda group: group.broadcast(GOOD, -1),
    "root is 2": lambda group: group.broadcast(GOOD, 2, wait=False),
    "out holds float32": lambda group: group.allreduce(GOOD, out=np.ones(4, "f4")),
    "output has 5": lambda group: group.allreduce(GOOD, out=np.ones(5)),
    "overlap": lambda group: group.allreduce(GOOD[1:], out=GOOD[:-1]),
    "out is missing": lambda group: group.all_gather(GOOD),
    "output_parts is": lambda group: group.all_gather(GOOD, out=np.ones(8), output_parts=[9, -1]),
    r"arrays\[1\] is read-only": lambda group: group.allreduce_list([GOOD, read_only()]),
    r"arrays\[0\] is a str": lambda group: group.sync_state(0, ["weights"]),
    "cannot be pickled": lambda group: group.all_gather_object(lambda: None),
    "color is 'red'": lambda group: group.split("red"),
    "size is 1.5": lambda group: group.resize(1.5),
    "99 is not a ringfold_dtype": lambda group: group._call(1, 99, 1, 0, 0, 0, 0, 0),
}


@ranks(2)
def test_a_refusal_reaches_the_peer_and_recovery_mends_it(group):
    for reason, mistake in MISTAKES.items():
        if group.rank == 1:
            with raises(InvalidArgumentError, reason, rank=1):
                mistake(group)
        else:
            with raises(ringfold.Error, reason, rank=1):
                group.allreduce(np.ones(4))
        with raises(ringfold.Error, "an earlier call broke the group"):
            group.barrier()
        assert group.recover().changed
        same(group.allreduce(values(group.rank, 4)), total(2, 4))


@ranks(2)
def test_a_refused_send_ends_the_receive(group):
    with raises(ringfold.Error, "complex numbers", rank=1):
        if group.rank == 1:
            group.send(GOOD.astype(complex), 0)
        else:
            group.receive(np.ones(4), 1)


@ranks(1)
def test_a_refusal_keeps_its_cause_and_survives_pickling(group):
    with raises(ValueError) as caught:
        group.allreduce(Sparse())
    assert isinstance(caught.value.__cause__, BufferError)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.args, copy.rank) == (InvalidArgumentError, caught.value.args, 0)


@ranks(2)
def test_a_refused_local_call_breaks_nothing(group):
    group.publish("weights", GOOD)
    for reason, mistake in {
        "in the list twice": lambda: group.subgroup([0, 0]),
        "ranks is 'all'": lambda: group.subgroup("all"),
        "is a dict": lambda: group.publish("weights", {}),
        "read-only": lambda: group.fetch(0, "weights", out=read_only()),
        "size is -1": lambda: group.propose(-1),
        "for the whole group": lambda: group.subgroup([group.rank]).recover(),
    }.items():
        with raises(InvalidArgumentError, reason):
            mistake()
    with raises(ringfold.MismatchError, "4 f64"):
        group.fetch(group.rank, "weights", out=np.ones(3))
    assert group.allreduce(1) == 2


@ranks(2)
def test_ranks_that_differ_are_shown_both_calls(group):
    with raises(ringfold.MismatchError, "(?=.*4 f64)(?=.*5 f64)"):
        group.allreduce(np.ones(4 + group.rank))


def test_a_bad_setting_is_named():
    with raises(InvalidArgumentError, "colour"):
        ringfold.init(colour="red")
    with raises(InvalidArgumentError, "soon"):
        ringfold.init(timeout="soon")
    with raises(InvalidArgumentError, "-1"):
        ringfold.init(rank=-1, size=2, **meeting())


def test_each_bad_value_is_refused_with_the_accepted_forms(monkeypatch):
    lines = (Path(__file__).parents[1] / "settings.txt").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split("|")] for line in lines if line[0] != "#"]
    for name, _, bad, forms in (row for row in rows if row[2]):
        with raises(InvalidArgumentError, f"{name} is .*{re.escape(forms)}"):
            ringfold.init(**{name: bad})
        with monkeypatch.context() as patch:
            patch.setenv(f"RINGFOLD_{name.upper()}", bad)
            with raises(InvalidArgumentError, f"{name.upper()} is .*{re.escape(forms)}"):
                ringfold.init()


def test_a_mistyped_variable_gets_one_warning_with_the_nearest():
    source = """
        import os, ringfold
        os.environ["RINGFOLD_LIVENES"] = "1m"
        ringfold.init(), ringfold.init()
    """
    (warning,) = script(source).stderr.splitlines()
    assert "RINGFOLD_LIVENES is" in warning and warning.endswith("nearest is RINGFOLD_LIVENESS")
