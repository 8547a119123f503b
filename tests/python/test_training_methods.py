"""Each method of `ringfold.training` against its formula."""

from functools import partial

import numpy as np
import pytest
from job import FORK, PATIENCE, ranks, run
from learner import INPUTS, Learner, Oracle, close, gradient

from ringfold.training import (
    GradientNoiseScale,
    GradientVariance,
    PairAveraging,
    ParameterServer,
    Policy,
    Sampler,
    ShardedSGD,
    SynchronousAveraging,
    SynchronousSGD,
    Trainer,
)

LENGTH = len(INPUTS)
# Each with how many of four workers take batches.
EXACT = {
    "sgd": (SynchronousSGD, 4),
    "sharded": (ShardedSGD, 4),
    "server": (ParameterServer, 3),
    "servers": (partial(ParameterServer, servers=2), 2),
}
ALL = [it for it, _ in EXACT.values()]
ALL += [SynchronousAveraging, PairAveraging, partial(ParameterServer, asynchronous=True)]


def start(group, method, **options):
    learner = Learner(seed=group.rank)
    return learner, Trainer(group, learner, method=method, **options)


def in_order(count, length=LENGTH):
    return [np.arange(length)[first : first + count] for first in range(0, length, count)]


def mean(trees):
    return {name: np.mean([tree[name] for tree in trees], axis=0) for name in trees[0]}


def blend(ours, theirs, share):
    return {name: (1 - share) * ours[name] + share * theirs[name] for name in ours}


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("name", EXACT)
def test_a_method_in_step_equals_one_process_on_all_the_samples(name, passes):
    method, trainers = EXACT[name]

    def body(group):
        learner, trainer = start(group, method(), passes=passes)
        holdings = set()
        # The last step of an epoch is uneven, and may leave some workers with no sample.
        for batch in trainer.batches(Sampler(50, 4, shuffle=False), epochs=2):
            gradients = gradient(learner.weights, batch)
            if group.rank % 2:
                trainer.gradient_ready("bias", gradients["bias"])
            trainer.update(gradients)
            holdings |= learner.velocities.keys()
        oracle = Oracle()
        for batch in 2 * in_order(4 * passes * trainers, 50):
            oracle.learn(batch)
        close(learner.weights, oracle.weights)
        close(learner.velocities, oracle.velocities)
        assert (trainer.samples, trainer.epoch) == (100, 2)
        holders = {"sgd": 4, "sharded": 1}.get(name, 0)
        assert group.allreduce(len(holdings)) == 3 * holders

    run(4, body)


@pytest.mark.parametrize("name", EXACT)
def test_workers_with_uneven_data_of_their_own_equal_one_process(name):
    method, trainers = EXACT[name]
    data = [in_order(3 + rank, 5 + 14 * rank) if rank != 2 else [] for rank in range(4)]

    def body(group):
        learner, trainer = start(group, method(), passes=2)
        for batch in trainer.batches(data[group.rank], epochs=2, size=len):
            trainer.update(gradient(learner.weights, batch))
        oracle = Oracle()
        for first in 2 * list(range(0, max(map(len, data[:trainers])), 2)):
            oracle.learn(np.concatenate([b for it in data[:trainers] for b in it[first:][:2]]))
        close(learner.weights, oracle.weights)

    run(4, body)


@pytest.mark.parametrize("name", EXACT)
def test_a_missing_gradient_counts_as_zeroes_unless_every_worker_lacks_it(name):
    method, trainers = EXACT[name]

    def body(group):
        learner, trainer = start(group, method())
        for _ in trainer.batches(range(1)):
            trainer.update({"bias": np.ones(3) if group.rank == 1 else None})
        close(learner.velocities, {"bias": np.ones(3) / trainers})

    run(4, body)


@ranks(3)
def test_synchronous_averaging_follows_its_formula(group):
    learner = Learner(seed=group.rank)
    data = [in_order(4 + rank, 20 + 14 * rank) for rank in range(3)]
    oracles, checks = [Oracle() for _ in data], []

    class Check(Policy):
        def after_step(self, trainer):
            centre = mean([oracle.weights for oracle in oracles])
            for oracle, own in zip(oracles, data, strict=True):
                batches, before = own[2 * trainer.step - 2 :][:2], oracle.weights
                oracle.weights = blend(before, centre, 0.1)
                if batches:
                    oracle.descend(gradient(before, np.concatenate(batches)))
            checks.append(close(learner.weights, oracles[group.rank].weights))

    trainer = Trainer(group, learner, method=SynchronousAveraging(), passes=2, policies=[Check()])
    for batch in trainer.batches(data[group.rank], size=len):
        trainer.update(gradient(learner.weights, batch))
    assert len(checks) == 4
    close(learner.weights, mean([oracle.weights for oracle in oracles]))


def take_turns(trainer, learner, turns, count, check):
    """The first `count` ranks make six steps each, one after another."""
    rank = trainer.group.rank
    data = in_order(3 + rank)[:6]
    for step, batch in enumerate(trainer.batches(data, size=len)):
        assert turns[rank].acquire(timeout=PATIENCE)
        trainer.update(gradient(learner.weights, batch))
        check(step)
        turns[(rank + 1) % count].release()
    assert trainer.samples == sum(6 * (3 + it) for it in range(count))


def test_pair_averaging_follows_its_formula():
    turns = [FORK.Semaphore(rank == 0) for rank in range(2)]
    oracles, history = [Oracle(), Oracle()], [[], []]
    for step in range(6):
        for rank, oracle in enumerate(oracles):
            gradients = gradient(oracle.weights, in_order(3 + rank)[step])
            oracle.weights = blend(oracle.weights, oracles[1 - rank].weights, 0.5)
            oracle.descend(gradients)
            history[rank].append(oracle.weights)

    def body(group):
        learner, trainer = start(group, PairAveraging())
        expected = history[group.rank]
        take_turns(trainer, learner, turns, 2, lambda step: close(learner.weights, expected[step]))
        close(learner.weights, mean([oracle.weights for oracle in oracles]))

    run(2, body)


def test_asynchronous_servers_apply_each_push_as_it_comes():
    turns = [FORK.Semaphore(rank == 0) for rank in range(2)]
    server = Oracle()
    history = [[server.weights], [server.weights]]
    for step in range(6):
        for rank, pulls in enumerate(history):
            server.descend(gradient(pulls[-1], in_order(3 + rank)[step]))
            pulls.append(server.weights)

    def body(group):
        learner, trainer = start(group, ParameterServer(servers=2, asynchronous=True))
        pulls = history[group.rank % 2][1:]
        take_turns(trainer, learner, turns, 2, lambda step: close(learner.weights, pulls[step]))
        close(learner.weights, server.weights)
        close(learner.velocities, server.velocities)

    run(4, body)


@pytest.mark.parametrize("method", ALL[-2:])
def test_workers_that_are_not_in_step_go_on_while_one_is_stuck(method):
    released = FORK.Event()

    def body(group):
        learner, trainer = start(group, method())
        for batch in trainer.batches(Sampler(LENGTH, 4), steps=50):
            if group.rank == 0:
                assert released.wait(PATIENCE)
            elif trainer.step == 49:
                released.set()
            trainer.update(gradient(learner.weights, batch))
        assert trainer.step >= 50

    run(3, body)


def test_pair_averaging_draws_each_other_worker_about_equally_often():
    has_published = FORK.Barrier(4)

    def body(group):
        learner, trainer = start(group, PairAveraging())
        gain, draws = learner.weights["gain"], []
        for _ in trainer.batches(range(601 if group.rank == 1 else 1)):
            gain[...] = 0
            trainer.before_update({})
            draws.append(2 * float(gain))
            gain[...] = group.rank
            trainer.after_update()
            if len(draws) == 1:
                has_published.wait(PATIENCE)
        if group.rank == 1:
            peers, counts = np.unique(draws[1:], return_counts=True)
            assert peers.tolist() == [0, 2, 3] and counts.min() > 160

    run(4, body)


@ranks(1)
def test_a_job_of_one_worker_is_plain_training_with_any_method(group):
    oracle = Oracle()
    for batch in 2 * in_order(10):
        oracle.learn(batch)
    for method in ALL:
        learner, trainer = start(group, method(), passes=2)
        for batch in trainer.batches(Sampler(LENGTH, 5, shuffle=False), epochs=2):
            trainer.update(gradient(learner.weights, batch))
        close(learner.weights, oracle.weights)


@pytest.mark.parametrize("name", ["sgd", "server"])
def test_the_monitors_follow_their_formulas(name):
    method, trainers = EXACT[name]
    small, big = 4, 4 * trainers

    def body(group):
        scale, variance = GradientNoiseScale(), GradientVariance(every=3)
        learner, trainer = start(group, method(), policies=[scale, variance], passes=2)
        assert scale.value is None
        for batch in trainer.batches(Sampler(LENGTH, 2, shuffle=False)):
            trainer.update(gradient(learner.weights, batch))

        def norm(tree):
            return sum(np.square(it).sum() for it in tree.values())

        oracle, averages = Oracle(), None
        for step, batch in enumerate(in_order(big)[:-1]):
            own = [gradient(oracle.weights, part) for part in np.split(batch, trainers)]
            local, centre = np.mean([norm(it) for it in own]), mean(own)
            signal = (big * norm(centre) - small * local) / (big - small)
            news = np.array([(local - norm(centre)) / (1 / small - 1 / big), signal])
            averages = news if averages is None else 0.9 * averages + 0.1 * news
            if step % 3 == 0:
                squares = mean([{key: it[key] ** 2 for key in it} for it in own])
                spread = sum(np.linalg.norm(squares[key] - centre[key] ** 2) for key in centre)
            oracle.descend(centre)
        oracle.learn(in_order(big)[-1])
        close(learner.weights, oracle.weights)
        assert scale.value == pytest.approx(averages[0] / averages[1])
        assert variance.value == pytest.approx(spread)

    run(4, body)
