"""`ringfold.torch.Trainer` against PyTorch in one process."""

import copy
import itertools
from functools import partial

import pytest
import torch
import torch._dynamo  # The optimizers would import it in every worker.
from elastic_job import KILLED, Ledger, run_elastic
from job import die, raises
from torch import nn, optim

import ringfold
from ringfold import training
from ringfold.torch import Trainer

LENGTH = 26
EXACT = {
    "sgd": training.SynchronousSGD,
    "sharded": training.ShardedSGD,
    "server": partial(training.ParameterServer, servers=2),
}
OTHERS = [
    training.SynchronousAveraging,
    training.PairAveraging,
    partial(training.ParameterServer, asynchronous=True),
]


class Awkward(nn.Module):
    """Tied, frozen, unused, complex and channels-last parameters, and buffers of several types."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.convolution = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
        self.first, self.tied, self.frozen, self.unused = (nn.Linear(3, 3) for _ in range(4))
        self.tied.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.table = nn.Embedding(LENGTH, 3, sparse=True)
        self.double()
        self.phase = nn.Parameter(torch.randn(3, dtype=torch.complex128))
        self.register_buffer("count", torch.tensor(2**60 + seed))
        self.register_buffer("mask", torch.arange(3) >= seed)
        self.register_buffer("images", torch.randn(LENGTH, 2, 2, 2).double(), persistent=False)

    def forward(self, batch):
        hidden = self.convolution(self.images[batch]).flatten(1) + self.table(torch.tensor(batch))
        hidden = self.tied(self.frozen(self.first(hidden).tanh())) * self.mask
        return (hidden * self.phase - 1).abs().square().mean()


class Counting(optim.Adam):
    """It keeps a number of Python's among its slots, and calls the step of its base class."""

    def step(self):
        super().step()
        for state in (it for parameter, it in self.state.items() if parameter.grad is not None):
            state["calls"] = state.get("calls", 0) + 1


def build(seed):
    # Once an Adam has been made, its step runs the hooks too.
    optim.Adam([torch.zeros(1)])
    model = Awkward(seed)
    groups = [
        {"params": [it for it in model.parameters() if it.dim() == 1], "betas": (0.8, 0.9)},
        {"params": [it for it in model.parameters() if it.dim() > 1], "weight_decay": 0.1},
    ]
    optimizer = Counting(groups, lr=0.01 + seed)
    return model, optimizer, optim.lr_scheduler.MultiStepLR(optimizer, [3 + seed, 7], 0.5)


def state_of(model, optimizer, scheduler):
    state = [model.state_dict(), optimizer.state_dict()["state"]]
    return copy.deepcopy(state), repr(optimizer), scheduler.state_dict()


def check(actual, batches):
    model, optimizer, scheduler = build(0)
    for batch in batches:
        optimizer.zero_grad()
        model(batch).backward()
        model.table.weight.grad = model.table.weight.grad.to_dense()
        optimizer.step()
        scheduler.step()
    expected = state_of(model, optimizer, scheduler)
    torch.testing.assert_close(actual[0], expected[0], rtol=1e-7, atol=1e-9)
    assert actual[1:] == expected[1:]


def job(size, body, spares=0):
    def main(index):
        torch.set_num_threads(1)
        return body(index)

    return run_elastic(size, main, spares=spares)


def in_a_job(size):
    def decorate(body):
        def test():
            job(size, lambda _: body(ringfold.init()))

        return test

    return decorate


@pytest.mark.parametrize(("name", "overlap"), [*((it, True) for it in EXACT), ("sgd", False)])
def test_an_awkward_model_through_a_schedule_equals_one_process(name, overlap, tmp_path):
    ledger = Ledger(tmp_path)

    def body(index):
        model, optimizer, scheduler = build(index)
        policies = [training.Schedule({2: 4, 5: 2, 8: 3}, wait=True)]
        options = {"policies": policies, "scheduler": scheduler, "overlap": overlap, "passes": 2}
        trainer = Trainer(ringfold.init(), model, optimizer, method=EXACT[name](), **options)
        for batch in trainer.batches(training.Sampler(LENGTH, 3), epochs=5):
            ledger.write(trainer, batch)
            model(batch).backward()
            optimizer.step()
        return None if trainer.group.is_detached else state_of(model, optimizer, scheduler)

    results = [it for it in job(1, body, spares=4) if it]
    assert len(results) == 3
    ledger.check_epochs(LENGTH, 5)
    for result in results:
        check(result, ledger.batches())


def test_crashes_in_and_after_the_backward_pass_cost_nothing(tmp_path):
    ledger = Ledger(tmp_path)

    def body(index):
        model, optimizer, scheduler = build(index)
        method = training.SynchronousSGD(chunk_bytes=256)
        trainer = Trainer(ringfold.init(), model, optimizer, method=method, scheduler=scheduler)
        if index == 0:
            model.first.bias.register_hook(lambda _: die() if trainer.step == 2 else None)
        for batch in trainer.batches(training.Sampler(LENGTH, 2), epochs=3):
            ledger.write(trainer, batch)
            model(batch).backward()
            optimizer.step()
            if (index, trainer.step) == (2, 6):
                die()
        return state_of(model, optimizer, scheduler)

    results = job(4, body)
    assert results[::2] == [KILLED, KILLED]
    ledger.check_epochs(LENGTH, 3)
    for result in results[1::2]:
        check(result, ledger.batches())


@pytest.mark.parametrize("method", [EXACT["sgd"], EXACT["sharded"]])
def test_stock_optimizers_go_on_in_a_newcomer_as_if_it_had_always_been_there(method):
    kinds = [optim.RMSprop, optim.Adagrad, optim.NAdam, optim.ASGD, optim.Adafactor]
    kinds += [partial(optim.SGD, lr=0.1, momentum=0.9), partial(optim.AdamW, fused=True)]
    kinds += [lambda it: optim.Adam(it, lr=torch.tensor(0.1))]

    def body(index):
        def build_all(seed):
            torch.manual_seed(seed)
            return [(it := nn.Linear(3, 2).double(), kind(it.parameters())) for kind in kinds]

        group, inputs = ringfold.init(), torch.linspace(-1, 2, 36).double().reshape(12, 3).sin()
        for ours, alone in zip(build_all(index), build_all(0), strict=True):
            trainer = Trainer(group, *ours, method=method())
            # Only rank 0 has made the first step, so the other has no slots.
            for model, optimizer in [alone, ours][: 2 - index]:
                model(inputs).square().mean().backward()
                optimizer.step()
            for batch in trainer.batches(training.Sampler(12, 2, shuffle=False)):
                ours[0](inputs[batch]).square().mean().backward()
                ours[1].step()
            for batch in inputs.split(4):
                alone[1].zero_grad()
                alone[0](batch).square().mean().backward()
                alone[1].step()
            torch.testing.assert_close(ours[0].state_dict(), alone[0].state_dict())
            torch.testing.assert_close(
                ours[1].state_dict()["state"], alone[1].state_dict()["state"]
            )

    job(2, body)


@in_a_job(3)
def test_every_method_trains_in_bfloat16_and_float16_with_batch_norm(group):
    methods = [*EXACT.values(), *OTHERS]
    for method, dtype in itertools.product(methods, [torch.bfloat16, torch.float16]):
        torch.manual_seed(0)
        inputs = torch.randn(48, 4).to(dtype)
        torch.manual_seed(group.rank)
        model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1)).to(dtype)
        optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.1)
        trainer = Trainer(group, model, optimizer, method=method())
        for batch in trainer.batches(training.Sampler(48, 8), steps=30):
            (model(inputs[batch]) - 3).square().mean().backward()
            optimizer.step()
        assert abs(model(inputs).mean() - 3) < 0.2
        weights = nn.utils.parameters_to_vector(model.parameters()).detach()
        assert weights.dtype == dtype and group.broadcast(weights.clone()).equal(weights)


@in_a_job(2)
def test_synchronous_averaging_moves_the_weights_before_the_step(group):
    model = nn.ParameterList([torch.zeros(1)])
    optimizer = optim.SGD(model.parameters(), lr=1)
    monitors = [training.GradientNoiseScale(), training.GradientVariance()]
    method = training.SynchronousAveraging(alpha=0.25)
    trainer, seen = Trainer(group, model, optimizer, method=method, policies=monitors), []
    for _ in trainer.batches(range(2)):
        (model[0] * [4, 12][group.rank]).backward()
        optimizer.step()
        seen.append(model[0].item())
    assert seen == [[-4, -9], [-12, -23]][group.rank]
    assert [it.value for it in monitors] == pytest.approx([32 / 48, 16])


@in_a_job(3)
def test_a_hook_of_the_optimizer_clips_the_mean_even_on_a_worker_with_no_batch(group):
    model = nn.ParameterList([torch.zeros(2)])
    optimizer = optim.SGD(model.parameters(), lr=1)
    trainer = Trainer(group, model, optimizer)

    @optimizer.register_step_pre_hook
    def clip(*_):
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    for batch in trainer.batches([[[6.0, 0.0]], [[0.0, 8.0]], []][group.rank]):
        model[0].dot(torch.tensor(batch)).backward()
        optimizer.step()
    torch.testing.assert_close(model[0].data, torch.tensor([-0.6, -0.8]))


@in_a_job(2)
def test_models_that_differ_name_the_tensor(group):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 3 + group.rank))
    trainer = Trainer(group, model, optim.SGD(model.parameters()))
    with raises(ringfold.MismatchError, r'"1.weight" is a parameter of \[3, 2\] float32 on rank 0'):
        next(trainer.batches(range(1)))


@in_a_job(1)
def test_what_would_go_wrong_in_silence_is_refused(group):
    def attempt(between, **options):
        model = nn.Linear(2, 1)
        model.bias.requires_grad_(False)
        optimizer = optim.SGD(model.parameters())
        for _ in Trainer(group, model, optimizer, **options).batches(range(1)):
            model(torch.full((2,), 9.0)).backward()
            between(model, optimizer)
            optimizer.step()

    def again(model, _):
        model(torch.ones(2)).backward()

    def clip(model, _):
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    def thaw(model, _):
        model.bias.requires_grad_().sum().backward()

    def forget(_, optimizer):
        optimizer.step = lambda: None

    lazy, other = nn.LazyLinear(1), nn.Linear(2, 1)
    for complaint, mistake in {
        '"weight" has had two backward passes': lambda: attempt(again),
        'gradient of "weight" was changed': lambda: attempt(clip),
        '"bias" has a gradient, but was not being trained': lambda: attempt(thaw),
        "one update for each batch": lambda: attempt(lambda _, it: it.step()),
        "but no optimizer.step": lambda: attempt(forget),
        "use passes=k": lambda: attempt(forget, overlap=False),
        "no closure": lambda: attempt(lambda _, it: it.step(lambda: 0)),
        '"weight" has no shape yet': lambda: Trainer(group, lazy, optim.SGD(lazy.parameters())),
        r"lacks the optimizer's tensor of \[1, 2\]": lambda: Trainer(
            group, nn.Linear(2, 1), optim.SGD(other.parameters())
        ),
    }.items():
        with raises(ringfold.InvalidArgumentError, complaint):
            mistake()
    attempt(again, overlap=False)
    attempt(clip, overlap=False)
