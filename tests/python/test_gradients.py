"""Gradient sets."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from job import raises, ranks, same, total, values

import ringfold

TENSORS = [("weight", (70, 90), np.float32), ("bias", 90, "float32"), ("gain", (), "float64")]


@ranks(2, hosts=2)
def test_tensors_marked_in_any_order_are_averaged(group):
    gradients = group.gradient_set(TENSORS, average=True, chunk_bytes=4096, compression="float16")
    weight, bias, gain = gradients
    home, attached = np.asarray(weight.data), np.empty(90, np.float32)
    gradients["bias"].attach(attached)
    for step in range(3):
        home[:], attached[:] = values(group.rank, (70, 90)) + step, values(group.rank, 90)
        last = gain.skip if group.rank else partial(gain.add, np.array(5.0))
        with ThreadPoolExecutor(2) as pool:
            marks = [weight.ready, bias.ready, last][:: 1 if group.rank else -1]
            list(pool.map(lambda mark: mark(), marks))
        while not bias.test():
            time.sleep(0.001)
        assert bias.wait() is attached
        gradients.wait()
        for late in (bias.wait, bias.test):
            with raises(ringfold.InvalidArgumentError, '"bias"'):
                late()
        same(home, total(2, (70, 90)) / 2 + step)
        same(attached, total(2, 90) / 2)
        same(gradients[-1].data, 2.5)
    assert [bias.detach() is attached, bias.detach()] == [True, None]
    del gradients, weight, bias, gain, marks, last, late
    same(home, total(2, (70, 90)) / 2 + 2)


@ranks(2)
def test_passes_add_up_and_an_idle_rank_gets_the_result(group):
    gradients = group.gradient_set(TENSORS[:1], passes=2, uneven=True, prescale=2, postscale=3)
    if group.rank == 0:
        gradients[0].add(values(0, (70, 90)))
        gradients[0].add(np.asfortranarray(values(1, (70, 90))))
        gradients.wait()
    else:
        assert gradients.idle()
    same(gradients[0].data, 6 * total(2, (70, 90)))
    assert not gradients.idle()


@ranks(1)
def test_misuse_names_the_tensor(group):
    gradients = group.gradient_set([*TENSORS, ("tied", 90, "float32")])
    weight, bias, _, tied = gradients
    memory = np.zeros(200, np.float32)
    tied.attach(memory[:90])
    tied.attach(memory[10:100])
    tied.ready()
    for reason, mistake in {
        '"bias" holds 90 float32, not 90 float64': lambda: bias.add(np.ones(90)),
        '"bias" holds 90 float32, not 200': lambda: bias.attach(memory),
        '"bias" can live only in an array that is contiguous': lambda: bias.attach(memory[:180:2]),
        '"bias" would share memory with "tied"': lambda: bias.attach(memory[99:189]),
        '"bias" cannot live in a DLPack capsule': lambda: bias.attach(memory[100:190].__dlpack__()),
        '"weight" overlaps': lambda: weight.add(weight.data),
        '"tied" is in flight': tied.detach,
        '"tied"': tied.ready,
        "(name, shape, dtype)": lambda: group.gradient_set([memory]),
        "bfloat16 or float16": lambda: group.gradient_set(TENSORS, compression="int8"),
        '"weight"': lambda: group.gradient_set(2 * TENSORS),
    }.items():
        with raises(ringfold.InvalidArgumentError, reason):
            mistake()
    bias.attach(memory[100:190])
    with raises(KeyError):
        gradients["absent"]
    gradients.close()
    with raises(ringfold.InvalidArgumentError, "closed"):
        weight.ready()


@ranks(2)
def test_sets_that_differ_name_the_tensor(group):
    gradients = group.gradient_set([("bias", 4 + group.rank, "float32")])
    with raises(ringfold.MismatchError, "bias"):
        gradients[0].ready()
        gradients.wait()
