"""Each method against its formula in NumPy, and against one process."""

import copy

import numpy as np
import paddle
import pytest
from elastic_job import run_elastic
from job import FORK, PATIENCE, die, eventually, ranks, run
from learner import INPUTS, Oracle, average_in_step, global_batches
from models import Line, arrays, close, learn, line
from paddle import nn, optimizer

import ringfold
from ringfold.paddle import Trainer
from ringfold.training import (
    PairAveraging,
    ParameterServer,
    Policy,
    Sampler,
    Schedule,
    ShardedSGD,
    SynchronousAveraging,
    SynchronousSGD,
)

# Each with its number of servers.
in_step = pytest.mark.parametrize(
    ("method", "servers"),
    [(SynchronousSGD(), 0), (ShardedSGD(), 0), (ParameterServer(servers=2), 2)],
    ids=["allreduce", "reduce", "server"],
)


@in_step
@pytest.mark.parametrize(("passes", "overlap"), [(1, True), (1, False), (3, True)])
def test_steps_match_the_formula_with_merged_and_short_batches(method, servers, passes, overlap):
    oracle = Oracle()
    for batch in global_batches(len(INPUTS), [(4 - servers) * passes * 4] * 8):
        oracle.learn(batch)

    def body(group):
        model, momentum = line(group.rank)
        trainer = Trainer(group, model, momentum, method=method, passes=passes, overlap=overlap)
        for batch in trainer.batches(Sampler(len(INPUTS), 4), steps=8):
            learn(model, momentum, batch)
        close(model, oracle.weights)

    run(4, body)


@ranks(2)
def test_synchronous_averaging_matches_its_formula(group):
    oracles = [Oracle(), Oracle()]
    model, momentum = line(group.rank)
    trainer = Trainer(group, model, momentum, method=SynchronousAveraging())
    batches = global_batches(len(INPUTS), [8] * 5)
    for batch in trainer.batches(Sampler(len(INPUTS), 4), steps=5):
        learn(model, momentum, batch)
        average_in_step(oracles, next(batches))
        close(model, oracles[group.rank].weights)


def test_pair_averaging_matches_its_formula_when_the_workers_take_turns():
    turns, batches = FORK.Barrier(2), np.arange(24).reshape(3, 2, 4)

    def body(group):
        oracles = [Oracle(), Oracle()]
        model, momentum = line(group.rank)
        trainer = Trainer(group, model, momentum, method=PairAveraging())
        for step in trainer.batches(range(3)):
            for rank, batch in enumerate(batches[step]):
                oracles[rank].average_with(oracles[1 - rank], batch)
                if rank == group.rank:
                    learn(model, momentum, batch)
                    close(model, oracles[rank].weights)
                turns.wait(PATIENCE)

    run(2, body)


@ranks(3)
def test_asynchronous_servers_give_one_trainer_the_steps_of_one_process(group):
    batches, oracle = np.arange(20).reshape(5, 4), Oracle()
    for batch in batches:
        oracle.learn(batch)
    method = ParameterServer(servers=2, asynchronous=True)
    model, momentum = line(group.rank)
    trainer = Trainer(group, model, momentum, method=method)
    for batch in trainer.batches(batches):
        learn(model, momentum, batch)
    close(model, oracle.weights)


@ranks(2)
def test_the_last_layer_is_exchanged_before_the_backward_pass_reaches_the_first(group):
    model = nn.Sequential(nn.Linear(4, 64), nn.Linear(64, 64))
    descent, method = optimizer.SGD(0.1, model.parameters()), SynchronousSGD(chunk_bytes=256)
    trainer, waits = Trainer(group, model, descent, method=method), []
    for _ in trainer.batches(range(2)):
        hidden = model[0](paddle.ones([1, 4]))
        hidden.register_hook(lambda _: waits.append(eventually(method._set["1.bias"].test)))
        model[1](hidden).sum().backward()
        descent.step()
    assert len(waits) == 2


class Decay(Policy):
    def __init__(self, rate):
        self.rate = rate

    def after_step(self, trainer):
        self.rate.step()


KINDS = "Adadelta Adagrad Adam Adamax AdamW ASGD Lamb Momentum NAdam RAdam RMSProp SGD"


def tower(seed):
    paddle.seed(seed)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))


@in_step
def test_lazy_slots_and_the_rate_come_through_a_schedule_whole(method, servers):
    def build(seed):
        model, rate = tower(seed), optimizer.lr.ExponentialDecay(0.05, 0.9)
        groups = [
            {"params": model[0].parameters(), "beta1": 0.5},
            {"params": model[2].parameters()},
        ]
        return model, optimizer.AdamW(rate, parameters=groups), rate

    def main(index):
        alone, adam, rate = build(0)
        sizes = [3 * max(1, size - servers) for size in [2, 2, 4, 4, 1, 1]]
        for batch in global_batches(len(INPUTS), sizes):
            learn(alone, adam, batch)
            rate.step()

        model, adam, rate = build(index)
        policies = [Decay(rate), Schedule("2:2,4:2,1:2", wait=True)]
        trainer = Trainer(ringfold.init(), model, adam, method=method, policies=policies)
        for batch in trainer.batches(Sampler(len(INPUTS), 3), steps=6):
            learn(model, adam, batch)
        assert (trainer.step, trainer.group.is_detached) == (4 if index else 6, index > 0)
        if index == 0:
            close(model, arrays(alone.state_dict()))

    assert run_elastic(2, main, spares=2) == [None] * 4


@ranks(2)
def test_every_optimizer_is_sharded_and_gathered_into_a_checkpoint_that_loads(group):
    def build(kind, seed):
        with paddle.utils.unique_name.guard():
            model = tower(seed)
        return model, getattr(optimizer, kind)(0.01, parameters=model.parameters())

    def train(model, descent, start):
        trainer = Trainer(group, model, descent, method=ShardedSGD())
        if group.rank == 0:
            trainer.step, trainer.samples = start, 8 * start
        for batch in trainer.batches(Sampler(len(INPUTS), 4), steps=start + 2):
            learn(model, descent, batch)
            assert all(len(slots) < 4 for slots in descent._accumulators.values()), descent

    paddle.set_default_dtype("float32")
    for kind in KINDS.split():
        alone, descent = build(kind, 0)
        for batch in global_batches(len(INPUTS), [8] * 4):
            learn(alone, descent, batch)

        model, descent = build(kind, group.rank)
        train(model, descent, 0)
        saved = copy.deepcopy((model.state_dict(), descent.state_dict()))
        model, descent = build(kind, 7)
        if group.rank == 0:
            model.set_state_dict(saved[0])
            descent.set_state_dict(saved[1])
        train(model, descent, 2)
        close(model, arrays(alone.state_dict()))


@pytest.mark.parametrize("moment", ["forward", "backward"])
def test_a_crash_costs_only_the_step_in_flight(moment):
    oracle = Oracle()
    for batch in global_batches(len(INPUTS), [12, 12, 8, 8, 8]):
        oracle.learn(batch)

    def body(group):
        model, momentum = line(group.rank)
        trainer, is_doomed = Trainer(group, model, momentum), group.rank == 1
        for batch in trainer.batches(Sampler(len(INPUTS), 4), steps=5):
            if is_doomed and trainer.step == 2:
                die() if moment == "forward" else model.weight.register_hook(lambda _: die())
            learn(model, momentum, batch)
        close(model, oracle.weights)

    run(3, body, killed=[1])


@pytest.mark.parametrize("method", [ShardedSGD(), ParameterServer(servers=2)])
def test_the_crash_of_an_owner_costs_no_weights(method):
    class Crash(Policy):
        def before_step(self, trainer):
            if trainer.step == 2 and trainer.group.rank == 2:
                die()

    def body(group):
        trainers = [3, 2] if isinstance(method, ShardedSGD) else [1, 1]
        alone = Line(0)
        descent = optimizer.SGD(0.1, alone.parameters())
        for batch in global_batches(len(INPUTS), [4 * trainers[0]] * 2 + [4 * trainers[1]] * 3):
            learn(alone, descent, batch)

        model = Line(group.rank)
        descent = optimizer.SGD(0.1, model.parameters())
        trainer = Trainer(group, model, descent, method=method, policies=[Crash()])
        for batch in trainer.batches(Sampler(len(INPUTS), 4), steps=5):
            learn(model, descent, batch)
        close(model, arrays(alone.state_dict()))

    run(3, body, killed=[2])
