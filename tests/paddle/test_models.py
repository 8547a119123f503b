"""Awkward models, and what is refused."""

import numpy as np
import paddle
import pytest
from job import raises, ranks, run, same
from learner import INPUTS, Oracle
from models import arrays, close, learn, line, loss
from paddle import nn, optimizer

import ringfold
from ringfold.paddle import Trainer
from ringfold.training import Sampler, ShardedSGD, SynchronousSGD


class Awkward(nn.Layer):
    def __init__(self, seed):
        super().__init__()
        paddle.seed(seed)
        self.table = nn.Embedding(6, 3, sparse=True)
        self.first, self.tied, self.frozen, self.rare, self.unused = (
            nn.Linear(3, 3) for _ in range(5)
        )
        self.tied.weight = self.first.weight
        self.frozen.weight.stop_gradient = True
        self.register_buffer("count", paddle.to_tensor(2**40 + seed))
        self.register_buffer("mask", paddle.arange(4) > seed)
        self.register_buffer("coarse", paddle.full([2], seed + 0.5, "bfloat16"))

    def forward(self, sample):
        hidden = self.frozen(self.tied(self.first(self.table(paddle.to_tensor([sample % 6, 1])))))
        return (self.rare(hidden) if sample == 3 else hidden).square().mean()


@pytest.mark.parametrize(("size", "method"), [(1, None), (2, SynchronousSGD()), (2, ShardedSGD())])
def test_tied_frozen_sparse_and_unused_parameters_and_all_buffers_match_one_process(size, method):
    def build(seed):
        model = Awkward(seed)
        decayed = {"params": model.parameters()[1:], "weight_decay": 0.1}
        return model, optimizer.SGD(0.1, [{"params": [model.table.weight]}, decayed])

    def body(group):
        alone, descent = build(0)
        for start in range(0, 7, size):
            samples = range(start, min(start + size, 7))
            (sum(map(alone, samples)) / len(samples)).backward()
            descent.step()
            descent.clear_grad(set_to_zero=False)

        model, descent = build(group.rank)
        trainer = Trainer(group, model, descent, method=method)
        for sample in trainer.batches(range(group.rank, 7, size)):
            model(sample).backward()
            descent.step()
        close(model, arrays(alone.state_dict()))
        same(model.count, 2**40)

    run(size, body)


@ranks(2)
def test_a_compiled_model_and_minimize_make_the_same_steps(group):
    (model, momentum), oracle = line(group.rank), Oracle()
    model = paddle.jit.to_static(model, full_graph=True, backend=None)
    trainer = Trainer(group, model, momentum)
    for batch in trainer.batches(Sampler(len(INPUTS), 4, shuffle=False), steps=3):
        oracle.learn(np.arange(8) + trainer.samples)
        cost = loss(model, batch)
        cost.backward()
        momentum.minimize(cost)
    close(model, oracle.weights)


@pytest.mark.parametrize("change", ["clip", "second pass"])
def test_a_gradient_that_changes_after_the_backward_pass_needs_overlap_off(change):
    def step(model, momentum):
        loss(model, [0, 1]).backward()
        if change == "clip":
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        else:
            loss(model, [2]).backward()
        momentum.step()

    def body(group):
        alone, momentum = line(0)
        step(alone, momentum)
        model, momentum = line(0)
        for _ in Trainer(group, model, momentum, overlap=False).batches([0]):
            step(model, momentum)
        close(model, arrays(alone.state_dict()))
        with raises(ringfold.InvalidArgumentError, "has changed .* overlap=False"):
            for _ in Trainer(group, model, momentum).batches([0]):
                step(model, momentum)

    run(1, body)


@ranks(2)
def test_models_that_differ_get_an_error_that_names_the_tensor(group):
    model = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2 + group.rank))
    trainer = Trainer(group, model, optimizer.SGD(0.1, model.parameters()))
    with raises(ringfold.MismatchError, r'"1.weight" is .*\[3, 2\].* rank 0, but .*\[3, 3\]'):
        next(trainer.batches([0]))


@ranks(1)
def test_what_cannot_work_is_refused(group):
    model, momentum = line(0)
    with raises(ringfold.InvalidArgumentError, "the optimizer has .* but the model does not"):
        Trainer(group, nn.Linear(1, 1), momentum)
    with raises(ringfold.InvalidArgumentError, "LBFGS is not an optimizer that"):
        Trainer(group, model, optimizer.LBFGS(parameters=model.parameters()))
    clipped = optimizer.SGD(0.1, model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
    with raises(ringfold.InvalidArgumentError, "ClipGradByGlobalNorm needs all gradients"):
        Trainer(group, model, clipped, method=ShardedSGD())
    for overlap in (False, True):
        with raises(ringfold.InvalidArgumentError, "but no optimizer.step"):
            for _ in Trainer(group, model, momentum, overlap=overlap).batches([0]):
                loss(model, [0]).backward()
    with raises(ringfold.InvalidArgumentError, "one update for each batch"):
        learn(model, momentum, [0])
    paddle.enable_static()
    with raises(ringfold.InvalidArgumentError, "dynamic mode"):
        Trainer(group, model, momentum)
