"""Each operation, in eager mode, in a `tf.function` and in a session."""

import numpy as np
import pytest
import tensorflow as tf
from elastic_job import run_elastic
from job import die, raises, ranks, run, same, total, values
from modes import MODES, in_function, in_session

import ringfold
import ringfold.tensorflow as rtf

NUMBER = tf.TensorSpec([], tf.int32)
VECTOR = tf.TensorSpec([None], tf.float32)
TYPES = [tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.int32, tf.int64, tf.uint8]


@ranks(3)
def test_collectives_give_every_type_and_leave_their_inputs(group):
    def build(x):
        typed = {dtype.name: tf.cast(x, dtype) for dtype in TYPES}
        return {
            "sums": rtf.allreduce(group, typed),
            "mean": rtf.allreduce(group, 3 * x, op="avg"),
            "scalar": rtf.allreduce(group, x[0], op="max"),
            "copies": rtf.broadcast(group, typed | {"bool": x > 20}, root=2),
            "met": rtf.barrier(group),
            "input": x,
        }

    for mode in MODES:
        call = mode(build, VECTOR)
        for length in (1, 3000):
            got = call(values(group.rank, length))
            for dtype in TYPES:
                same(got["sums"][dtype.name], total(3, length, dtype.as_numpy_dtype))
                same(got["copies"][dtype.name], values(2, length, dtype.as_numpy_dtype))
            same(got["copies"]["bool"], values(2, length) > 20)
            same(got["mean"], total(3, length))
            same(got["scalar"], max(values(rank, length)[0] for rank in range(3)))
            same(got["input"], values(group.rank, length))
            assert got["met"]

    variable = tf.Variable(values(group.rank, 4))
    sparse = tf.IndexedSlices(tf.ones([1, 2]), tf.constant([group.rank]), tf.constant([4, 2]))
    summed, missing, dense = rtf.allreduce(group, [variable, None, sparse])
    same(summed, total(3, 4))
    same(variable, values(group.rank, 4))
    assert missing is None
    same(dense, np.float32([[1, 1], [1, 1], [1, 1], [0, 0]]))


@ranks(3)
def test_a_tree_from_a_graph_orders_the_sum(group):
    # Rank 1's share survives only if the other two cancel first.
    mine = np.float32([[1e30], [1], [-1e30]][group.rank])
    for mode in MODES:
        plant = mode(lambda it: rtf.set_tree(group, it), tf.TensorSpec([None], tf.int32))
        add = mode(lambda x: rtf.allreduce(group, x), VECTOR)
        for parents, expected in [([1, 1, 0], 1), ([0, 0, 1], 0)]:
            assert plant(np.int32(parents))
            assert add(mine) == [expected]
        with raises(ringfold.InvalidArgumentError), rtf.unwrap_errors():
            plant(np.int32([1, 2, 0]))


@pytest.mark.parametrize("mode", MODES)
def test_one_graph_follows_the_group_as_it_grows_and_shrinks(mode):
    def body(index):
        group = ringfold.init()
        resize = mode(lambda size: rtf.resize(group, size), NUMBER)
        look = mode(
            lambda x: [rtf.allreduce(group, x, op="avg"), rtf.rank(group), rtf.size(group)], VECTOR
        )
        mine = np.float32([index])
        if index < 2:
            assert look(mine) == [[0.5], index, 2]
            assert resize(2) == (1, False, False)
            assert resize(3) == (2, True, False)
        assert look(mine) == [[1], index, 3]
        assert resize(1) == (3, True, index > 0)
        if index == 0:
            assert look(mine) == [[0], 0, 1]
        else:
            with raises(ringfold.DetachedError), rtf.unwrap_errors():
                look(mine)

    assert run_elastic(2, body, spares=1) == [None] * 3


@pytest.mark.parametrize("mode", [in_function, in_session])
def test_a_loss_comes_out_of_a_graph_as_itself_and_the_graph_works_on(mode):
    def body(group):
        call = mode(lambda x: [rtf.allreduce(group, x + i) for i in range(4)], VECTOR)
        with raises(ringfold.PeerLostError, rank=2), rtf.unwrap_errors():
            call(values(group.rank, 5))
            if group.rank == 2:
                die()
            call(values(group.rank, 5))
        group.recover()
        same(call(values(group.rank, 5)), [total(2, 5) + 2 * i for i in range(4)])
        fail = mode(lambda x: tf.debugging.check_numerics(x, "not ours"), VECTOR)
        with raises(tf.errors.InvalidArgumentError, "not ours"), rtf.unwrap_errors():
            fail(np.float32([np.nan]))

    run(3, body, killed=[2])


@ranks(2)
def test_tensors_that_differ_are_named(group):
    for mode in MODES:
        call = mode(lambda x: rtf.allreduce(group, {"bias": x}, name="layer"), VECTOR)
        text = r"'layer'.*bias: float32\[4\].*bias: float32\[3\]"
        with raises(ringfold.MismatchError, text, rank=1), rtf.unwrap_errors():
            call(values(0, 3 + group.rank))
        group.recover()
        same(call(values(group.rank, 3))["bias"], total(2, 3))
