"""`ringfold.training` at awkward moments: the start, the end, and a server that is ahead."""

import itertools
import warnings
from functools import partial

import numpy as np
import pytest
from elastic_job import KILLED, run_elastic
from job import FORK, PATIENCE, die, raises, same
from learner import Learner, Oracle, close, gradient

import ringfold
from ringfold.training import (
    ParameterServer,
    Policy,
    Sampler,
    ShardedSGD,
    Trainer,
    _course,
)


def await_loss(group):
    group.receive(np.empty(1), group.size - 1)


class Cut:
    """A group on which `meanwhile` runs in place of the loop's last barrier, once."""

    def __init__(self, group, meanwhile):
        self._group, self._meanwhile, self._barriers = group, meanwhile, itertools.count()

    def __getattr__(self, name):
        return getattr(self._group, name)

    def barrier(self):
        # Counted first, since a death in `meanwhile` may fail this barrier on a slower rank.
        is_last = next(self._barriers) == 1
        self._group.barrier()
        if is_last:
            self._meanwhile()


@pytest.mark.parametrize("least", [1, 3])
def test_a_crash_in_the_last_barrier_keeps_nobody_waiting(least, monkeypatch):
    """Rank 0 gets through, and stays until rank 1, which does not, has ended too."""
    monkeypatch.setattr(_course, "_FAREWELL_SECONDS", 0.2)
    is_through, has_ended = FORK.Barrier(3), FORK.Event()

    def main(index):
        def meanwhile():
            is_through.wait(PATIENCE)
            if index == 1:
                await_loss(group)
            elif index == 2:
                die()

        group, learner = ringfold.init(min_size=least, timeout=10), Learner()
        trainer = Trainer(Cut(group, meanwhile), learner, method=ShardedSGD())
        with warnings.catch_warnings(record=True, action="always") as caught:
            for batch in trainer.batches(Sampler(6, 2)):
                trainer.update(gradient(learner.weights, batch))
        if index == 1:
            has_ended.set()
        assert has_ended.wait(PATIENCE)
        return learner, [str(it.message) for it in caught]

    first, second, third = run_elastic(3, main)
    oracle = Oracle()
    oracle.learn(range(6))
    for learner, _ in (first, second):
        close(learner.weights, oracle.weights)
        close(learner.velocities, oracle.velocities)
    assert (first[1], third) == ([], KILLED)
    assert "lost as training ended" in second[1][0]


def test_a_finished_job_does_not_wait_for_a_newcomer_to_reach_its_least_size(monkeypatch):
    monkeypatch.setattr(_course, "_FAREWELL_SECONDS", 0.2)
    has_finished = FORK.Barrier(2)

    class Crash(Policy):
        def after_epoch(self, trainer):
            has_finished.wait(PATIENCE)
            if trainer.group.rank == 1:
                die()

    def main(_):
        trainer = Trainer(ringfold.init(min_size=2, timeout=10), Learner(), policies=[Crash()])
        with pytest.warns(match="lost as training ended"):
            return list(trainer.batches("ab"))

    assert run_elastic(2, main) == [["a", "b"], KILLED]


def test_a_stop_stands_though_the_worker_that_asked_for_it_dies():
    def main(index):
        group = ringfold.init()
        meanwhile = die if index == 1 else partial(await_loss, group)
        trainer = Trainer(Cut(group, meanwhile), Learner())
        for _ in trainer.batches(range(5)):
            if index == 1:
                trainer.stop()
        return trainer.step

    assert run_elastic(2, main) == [1, KILLED]


def test_a_loss_before_the_trainer_is_made_is_mended():
    has_joined = FORK.Event()

    def main(index):
        group = ringfold.init()
        if index == 1:
            has_joined.wait(PATIENCE), die()
        has_joined.set()
        with raises(ringfold.PeerLostError):
            await_loss(group)
        return list(Trainer(group, Learner()).batches("ab"))

    assert run_elastic(2, main) == [["a", "b"], KILLED]


def test_a_server_that_is_ahead_does_not_bring_back_old_weights_of_one_that_died():
    """Rank 1 serves "weight", and applies a fourth push as rank 2 dies with the rest."""
    has_applied = FORK.Event()

    class Crash(Policy):
        def after_step(self, trainer):
            if trainer.step == 4 and trainer.group.rank == 1:
                has_applied.set()

    def main(index):
        group, learner = ringfold.init(), Learner()
        method = ParameterServer(servers=2, asynchronous=True)
        trainer = Trainer(group, learner, method=method, policies=[Crash()])
        real, pushes = learner.apply, itertools.count()

        def apply(gradients):
            if index == 2 and next(pushes) == 3:
                has_applied.wait(PATIENCE), die()
            real(gradients)

        learner.apply = apply
        for _ in trainer.batches(itertools.repeat(range(4)), steps=99):
            if group.size == 2:
                trainer.stop()
            else:
                trainer.update(gradient(learner.weights, range(4)))
        return learner.weights

    oracle = Oracle()
    for _ in range(3):
        oracle.learn(range(4))
    np.testing.assert_allclose(run_elastic(3, main)[0]["bias"], oracle.weights["bias"])


@pytest.mark.parametrize("crashes", [False, True])
def test_a_trainers_buffers_prevail_over_those_of_a_server(crashes):
    """With a crash, the server alone finishes the third step, and so is the most advanced."""
    is_pulled = FORK.Barrier(3)

    def main(index):
        group, learner, method = ringfold.init(), Learner(), ParameterServer()
        real, pulls = method._pull, itertools.count()

        def pull():
            real()
            if crashes and next(pulls) == 2:
                is_pulled.wait(PATIENCE)
                if index == 1:
                    die()
                if index == 0:
                    group.receive(np.empty(1), 1)

        method._pull = pull
        for _ in Trainer(group, learner, method=method).batches(range(3), steps=3):
            learner.others["count"] += 1
        return learner.others["count"]

    for count in run_elastic(3, main)[::2]:
        same(count, np.array(3))
