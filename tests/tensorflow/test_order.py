"""Tensors of one shape, which only their names can tell apart."""

import random
import time

import numpy as np
import tensorflow as tf
from job import raises, ranks, same, total, values
from modes import eagerly, in_function, session

import ringfold
import ringfold.tensorflow as rtf

COUNT = 12


def delayed(tensor, seed, log, index):
    """The tensor after a random while, so that the executor reaches what follows in any order."""
    chance = random.Random(seed)

    def delay(value):
        time.sleep(chance.random() / 500)
        log.append(index)
        return value

    return tf.numpy_function(delay, [tensor], tensor.dtype)


def part(rank, index):
    return values(rank, (COUNT, 5))[index]


@ranks(3)
def test_a_session_matches_by_name_however_it_was_built_and_runs(group):
    expected = total(3, (COUNT, 5))
    for threads in (1, 2, 8):
        with tf.Graph().as_default():
            log, sums, copies = [], {}, {}
            for i in random.Random(group.rank).sample(range(COUNT), COUNT):
                late = delayed(tf.constant(part(group.rank, i)), COUNT * group.rank + i, log, i)
                sums[i] = rtf.allreduce(group, late, name=f"sum {i}")
                copies[i] = rtf.broadcast(group, late + sums[i], root=1, name=f"copy {i}")
            with session(threads) as runner:
                for _ in range(4):
                    got = runner.run([sums, copies])
                    for i in range(COUNT):
                        same(got[0][i], expected[i])
                        same(got[1][i], expected[i] + part(1, i))
                # An operation brings no other with it.
                log_length = len(log)
                same(runner.run(sums[7]), expected[7])
                assert log[log_length:] == [7]
        assert len(set(group.all_gather_object(tuple(log)))) == 3


@ranks(3)
def test_unnamed_operations_pair_up_when_the_ranks_build_alike(group):
    def build():
        return [
            rtf.allreduce(group, delayed(tf.constant(part(group.rank, i)), group.rank + i, [], i))
            for i in range(COUNT)
        ]

    with tf.Graph().as_default(), session(4) as runner:
        same(runner.run(build()), total(3, (COUNT, 5)))
    same(in_function(build)(), total(3, (COUNT, 5)))


@ranks(3)
def test_a_function_keeps_its_order_through_calls_branches_and_loops(group):
    tf.config.threading.set_inter_op_parallelism_threads(4)
    parts = tf.constant(values(group.rank, (COUNT, 5)))
    inner = tf.function(lambda x: rtf.allreduce(group, x))

    @tf.function
    def outer():
        sums = tf.TensorArray(tf.float32, COUNT)
        for i in tf.range(2, COUNT):
            # Work that differs by rank, and on which no other iteration depends.
            slow = tf.ones([1 + (i + group.rank) % 3 * 100] * 2)
            late = parts[i] + 0 * tf.reduce_min(slow @ slow)
            sums = sums.write(i, inner(late) if i % 2 == 0 else rtf.allreduce(group, late))
        return sums.write(0, inner(parts[0])).write(1, inner(parts[1])).stack()

    same(outer(), total(3, (COUNT, 5)))


@ranks(2)
def test_programs_in_opposite_orders_get_an_error_with_both_names(group):
    def build():
        names = ["a", "b"][:: 1 - 2 * group.rank]
        return [rtf.allreduce(group, np.ones(5), name=name) for name in names]

    for mode in (eagerly, in_function):
        text = "rank 1 waits in 'b'.*rank 0 in 'a'"
        with raises(ringfold.MismatchError, text, rank=1), rtf.unwrap_errors():
            mode(build)()
        group.recover()


@ranks(2)
def test_sessions_that_fetch_different_operations_get_an_error_with_both_names(group):
    with tf.Graph().as_default(), session() as runner:
        sums = [rtf.allreduce(group, np.ones(5), name=name, patience=0.05) for name in "ab"]
        text = "rank 1 waits in 'b'.*rank 0 in 'a'"
        with raises(ringfold.MismatchError, text), rtf.unwrap_errors():
            runner.run(sums[group.rank])
        with raises(ringfold.Error), rtf.unwrap_errors():
            runner.run(sums)
        group.recover()
        same(runner.run(sums), np.full((2, 5), 2.0))


@ranks(1)
def test_a_session_refuses_what_its_names_could_not_tell_apart(group):
    def add(x):
        return rtf.allreduce(group, x)

    for control_flow in (tf.compat.v1.enable_control_flow_v2, tf.compat.v1.disable_control_flow_v2):
        control_flow()
        with tf.Graph().as_default(), session() as runner:
            one = rtf.allreduce(group, 1.0, name="one")
            assert runner.run(tf.cond(one > 0, lambda: add(2.0), lambda: 0.0)) == 2
            with raises(ringfold.InvalidArgumentError, "already has an operation named 'one'"):
                rtf.allreduce(group, 1.0, name="one")
            with raises(ringfold.InvalidArgumentError, "inside a loop or a function"):
                tf.function(add, autograph=False)(one)
            with raises(ringfold.InvalidArgumentError, "inside a loop or a function"):
                tf.while_loop(lambda x: x < 3, lambda x: add(x) + 1, [one])
