"""Each method against its formula in NumPy, and elastic training against one process."""

from itertools import pairwise

import numpy as np
import pytest
import tensorflow as tf
from elastic_job import KILLED, run_elastic
from job import FORK, PATIENCE, die, run
from learner import INPUTS, Oracle, gradient, initial
from loops import LOOPS, by_fit, by_function, by_hook, close, load

import ringfold
import ringfold.tensorflow as rtf
from ringfold import training

LENGTH, BATCH = len(INPUTS), 4


def sampler():
    return training.Sampler(LENGTH, BATCH)


def one_process(marks):
    """The weights after steps that end at these counts of samples."""
    oracle = Oracle()
    for start, end in pairwise([0, *marks]):
        oracle.learn(sampler().take(start, end - start))
    return oracle.weights


def evenly(stride, epochs):
    ends = [*range(stride, LENGTH, stride), LENGTH]
    return [epoch * LENGTH + end for epoch in range(epochs) for end in ends]


def mean(models):
    return {name: np.mean([it[name] for it in models], axis=0) for name in models[0]}


class Marks(training.Policy):
    """Notes where each step began, and with how many workers."""

    def before_step(self, trainer):
        self.state[str(trainer.step)] = [trainer.samples, trainer.group.size]


@pytest.mark.parametrize("loop", [by_fit, by_hook])
def test_methods_in_step_match_their_formulas(loop):
    def body(group):
        for method, passes, trainers in [
            (training.SynchronousSGD(), 2, 3),
            (training.ShardedSGD(), 1, 3),
            (training.ParameterServer(servers=1), 1, 2),
        ]:
            weights = loop(group, group.rank, sampler(), epochs=2, method=method, passes=passes)
            close(weights, one_process(evenly(BATCH * passes * trainers, epochs=2)))

        data = np.arange(48).reshape(3, 4, BATCH)
        oracles = [Oracle() for _ in data]
        for step in range(4):
            centre = mean([it.weights for it in oracles])
            for oracle, batches in zip(oracles, data, strict=True):
                local = gradient(oracle.weights, batches[step])
                oracle.weights = {k: 0.9 * it + 0.1 * centre[k] for k, it in oracle.weights.items()}
                oracle.descend(local)
        method = training.SynchronousAveraging()
        weights = loop(group, group.rank, data[group.rank], epochs=1, method=method)
        close(weights, mean([it.weights for it in oracles]))

    run(3, body)


@pytest.mark.parametrize("loop", [by_fit, by_hook])
def test_methods_out_of_step_match_their_formulas(loop):
    data = np.arange(16).reshape(4, BATCH)
    is_ahead = FORK.Event()

    class Order(training.Policy):
        """Rank 1 makes its one step when rank 0 has made all of its own."""

        def after_step(self, trainer):
            if trainer.step == 3:
                is_ahead.set()

    def body(group):
        method = training.ParameterServer(asynchronous=True)
        oracle = Oracle()
        for batch in data:
            oracle.learn(batch)
        close(loop(group, group.rank, data, epochs=1, method=method), oracle.weights)

        def visit(batch):
            assert group.rank == 0 or is_ahead.wait(PATIENCE)
            return load(batch)

        first, second = Oracle(), Oracle()
        for oracle, batch in zip([first, first, first, second], data, strict=True):
            local = gradient(oracle.weights, batch)
            oracle.weights = mean(
                [oracle.weights, initial(0) if oracle is first else first.weights]
            )
            oracle.descend(local)
        options = {"method": training.PairAveraging(), "policies": [Order()], "visit": visit}
        weights = loop(group, group.rank, [data[:3], data[3:]][group.rank], epochs=1, **options)
        close(weights, mean([first.weights, second.weights]))

    run(2, body)


@pytest.mark.parametrize("loop", [by_fit, by_hook])
def test_a_sharded_optimizer_loses_nothing_as_the_job_grows_and_shrinks(loop):
    def body(index):
        group, marks = ringfold.init(), Marks()
        policies = [training.Schedule({8: 3, 11: 1}, wait=True), marks]
        weights = loop(
            group, index, sampler(), epochs=3, method=training.ShardedSGD(), policies=policies
        )
        assert group.is_detached == (index > 0)
        if index == 0:
            starts, sizes = zip(*marks.state.values(), strict=True)
            assert sizes == (2,) * 8 + (3,) * 3 + (1,) * 17
            close(weights, one_process([*starts[1:], 3 * LENGTH]))

    assert run_elastic(2, body, spares=1) == [None] * 3


@pytest.mark.parametrize("loop", LOOPS)
def test_a_crash_of_rank_0_that_a_graph_meets_costs_no_sample(loop):
    def body(index):
        group, marks = ringfold.init(), Marks()

        def visit(batch):
            if index == 0 and len(marks.state) == 3:
                die()
            return load(batch)

        def nothing():
            # Zero, if the size is read at each step.
            return tf.cast(rtf.allreduce(group, 1) - rtf.size(group), tf.float32)

        weights = loop(
            group, index, sampler(), epochs=2, policies=[marks], visit=visit, extra=nothing
        )
        starts, sizes = zip(*marks.state.values(), strict=True)
        assert (sizes[0], set(sizes[2:])) == (3, {2})
        close(weights, one_process([*starts[1:], 2 * LENGTH]))

    assert run_elastic(3, body) == [KILLED, None, None]


def test_workers_with_uneven_data_match_one_process():
    data = [[np.arange(0, 4), np.arange(4, 8), np.arange(8, 11)], [np.arange(20, 22)]]
    oracle = Oracle()
    for batch in [np.r_[0:4, 20:22], data[0][1], data[0][2]] * 2:
        oracle.learn(batch)

    def body(group):
        for loop in (by_fit, by_function, by_hook):
            close(loop(group, group.rank, data[group.rank], epochs=2), oracle.weights)

    run(2, body)
