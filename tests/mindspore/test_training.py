"""The trainer and the callback, against formulas in NumPy and against one process."""

import mindspore as ms
import numpy as np
from elastic_job import run_elastic
from job import FORK, PATIENCE, die, raises, ranks, run, same
from learner import INPUTS, TARGETS, Oracle, average_in_step, global_batches, gradient
from mindspore import dataset, nn, train
from networks import Line, arrays, close, data, in_both_modes, line_trainer

import ringfold
from ringfold.mindspore import AllReduce, Callback, Trainer
from ringfold.training import (
    PairAveraging,
    ParameterServer,
    Policy,
    Sampler,
    Schedule,
    ShardedSGD,
    SynchronousAveraging,
)


def oracle_after(batches):
    oracle = Oracle()
    for batch in batches:
        oracle.learn(batch)
    return oracle.weights


@ranks(2)
def test_in_pynative_each_call_of_the_optimizer_makes_its_step_of_merged_batches(group):
    network, trainer = line_trainer(group, group.rank, passes=2)
    differentiate = ms.grad(network, None, trainer.optimizer.parameters)
    for count, batch in enumerate(trainer.batches(Sampler(48, 3), steps=3), 1):
        trainer.optimizer(differentiate(*data(batch)))
        close(network, oracle_after(global_batches(48, [12] * (count // 2))))
    assert trainer.optimizer.global_step.item() == 3


@ranks(2)
def test_synchronous_averaging_in_a_graph_matches_its_formula(group):
    oracles, batches = [Oracle(), Oracle()], global_batches(48, [8] * 5)

    class Compare(Policy):
        def after_step(self, trainer):
            average_in_step(oracles, next(batches))
            close(network, oracles[group.rank].weights)

    ms.set_context(mode=ms.GRAPH_MODE)
    options = {"method": SynchronousAveraging(), "policies": [Compare()]}
    network, trainer = line_trainer(group, group.rank, **options)
    step = nn.TrainOneStepCell(network, trainer.optimizer)
    for batch in trainer.batches(Sampler(48, 4), steps=5):
        step(*data(batch))
    assert next(batches, None) is None


def test_pair_averaging_matches_its_formula_when_the_workers_take_turns():
    turns, batches = FORK.Barrier(2), np.arange(24).reshape(3, 2, 4)

    def body(group):
        oracles = [Oracle(), Oracle()]
        network, trainer = line_trainer(group, group.rank, method=PairAveraging())
        learn = nn.TrainOneStepCell(network, trainer.optimizer)
        for step in trainer.batches(range(3)):
            for rank, batch in enumerate(batches[step]):
                oracles[rank].average_with(oracles[1 - rank], batch)
                if rank == group.rank:
                    learn(*data(batch))
                    close(network, oracles[rank].weights)
                turns.wait(PATIENCE)

    run(2, body)


@ranks(3)
def test_asynchronous_servers_give_one_trainer_the_steps_of_one_process(group):
    batches, oracle = np.arange(20).reshape(5, 4), Oracle()
    for batch in batches:
        oracle.learn(batch)
    method = ParameterServer(servers=2, asynchronous=True)
    network, trainer = line_trainer(group, group.rank, method=method)
    learn = nn.TrainOneStepCell(network, trainer.optimizer)
    for batch in trainer.batches(batches):
        learn(*data(batch))
    close(network, oracle.weights)


def test_sharded_adam_with_a_falling_rate_matches_one_process_through_a_schedule():
    def build(seed):
        network = Line(seed)
        return network, nn.Adam(network.trainable_params(), [0.1 / n for n in range(1, 7)])

    def main(index):
        ms.set_context(mode=ms.GRAPH_MODE)
        network, adam = build(index)
        schedule = Schedule("2:2,3:2,1:2", wait=True)
        trainer = Trainer(ringfold.init(), network, adam, method=ShardedSGD(), policies=[schedule])
        step = nn.TrainOneStepCell(network, trainer.optimizer)
        for batch in trainer.batches(Sampler(48, 4), steps=6):
            step(*data(batch))
        assert (trainer.step, trainer.group.is_detached) == (4 if index else 6, index > 0)
        if index == 0:
            alone, adam = build(0)
            for batch in global_batches(48, [8, 8, 12, 12, 4, 4]):
                gradients = gradient(arrays(alone), batch).values()
                adam(tuple(ms.Tensor(it, ms.float32) for it in gradients))
            close(network, arrays(alone))

    assert run_elastic(2, main, spares=1) == [None] * 3


@ranks(3, killed=[1])
def test_a_crash_in_a_graph_with_a_collective_costs_only_the_step_in_flight(group):
    network, trainer = line_trainer(group, group.rank)
    differentiate = ms.value_and_grad(network, None, trainer.optimizer.parameters)
    mean, optimizer, is_doomed = (
        AllReduce(group, "it", op="avg"),
        trainer.optimizer,
        group.rank == 1,
    )

    @ms.jit
    def step(inputs, targets):
        loss, gradients = differentiate(inputs, targets)
        loss = mean(loss)
        optimizer(gradients)
        return loss

    losses = []
    for batch in trainer.batches(Sampler(48, 4), steps=5):
        if is_doomed and trainer.step == 2:
            die()
        losses.append(step(*data(batch)).item())
    close(network, oracle_after(global_batches(48, [12, 12, 8, 8, 8])))
    assert [loss > 0 for loss in losses] == [True, True, False, True, True, True]


class Awkward(nn.Cell):
    def __init__(self, seed):
        super().__init__()
        ms.set_seed(seed + 1)
        self.first, self.tied, self.frozen = (nn.Dense(4, 4) for _ in range(3))
        self.tied.weight = self.first.weight
        self.frozen.weight.requires_grad = False
        self.count = ms.Parameter(ms.Tensor(2**40 + seed), "count", requires_grad=False)
        self.register_buffer("mask", ms.Tensor(np.arange(4) > seed))
        self.register_buffer("coarse", ms.Tensor([seed + 0.5], ms.bfloat16))

    def construct(self, inputs, _):
        return self.frozen(self.tied(self.first(inputs))).square().mean()


@ranks(2)
def test_tied_and_frozen_parameters_and_all_buffers_match_one_process(group):
    alone = Awkward(0)
    step = nn.TrainOneStepCell(alone, nn.SGD(alone.trainable_params(), 0.1))
    for batch in global_batches(48, [4] * 3):
        step(*data(batch))

    network = Awkward(group.rank)
    trainer = Trainer(group, network, nn.SGD(network.trainable_params(), 0.1))
    step = nn.TrainOneStepCell(network, trainer.optimizer)
    for batch in trainer.batches(Sampler(48, 2), steps=3):
        step(*data(batch))
    close(network, arrays(alone))
    same(network.count, 2**40)
    same(network.mask, np.arange(4) > 0)
    assert network.coarse.float().item() == 0.5


@ranks(1)
def test_a_job_of_one_hands_over_bfloat16_gradients(group):
    class Descent(nn.Optimizer):
        def construct(self, gradients):
            self.parameters[0].copy_(self.parameters[0].float() - gradients[0].float())

    network = nn.Cell()
    network.weight = ms.Parameter(ms.Tensor([[1.5, 4]], ms.bfloat16))
    trainer = Trainer(group, network, Descent(1.0, [network.weight]))
    optimizer = trainer.optimizer

    @ms.jit
    def step(gradient):
        return optimizer((gradient,))

    for _ in trainer.batches(range(2)):
        step(ms.Tensor([[0.5, 1]], ms.bfloat16))
    assert network.weight.float().tolist() == [[0.5, 2]]


@ranks(2)
def test_bad_input_is_refused_with_its_cause(group):
    network = nn.Dense(3, 2 + group.rank)
    descent = nn.SGD(network.trainable_params())
    with raises(ringfold.InvalidArgumentError, 'optimizer has "weight", but the network does not'):
        Trainer(group, nn.Dense(1, 1), descent)
    trainer = Trainer(group, network, descent)
    with raises(ringfold.InvalidArgumentError, "one update for each batch"):
        trainer.optimizer(descent.parameters)
    with raises(ringfold.InvalidArgumentError, "must be trainer.optimizer"):
        train.Model(network, optimizer=descent).train(1, batches_of(0, 4), [Callback(trainer)])
    with raises(ringfold.MismatchError, r'"weight" is .*\[2, 3\].* rank 0, but .*\[3, 3\]'):
        next(trainer.batches([0]))


def batches_of(start, count):
    columns = [it[start : start + count].astype(np.float32) for it in (INPUTS, TARGETS)]
    return dataset.NumpySlicesDataset(tuple(columns), shuffle=False).batch(4)


@in_both_modes
def test_a_model_trains_on_uneven_datasets(mode):
    def body(group):
        ms.set_context(mode=mode)
        network, trainer = line_trainer(group, group.rank)
        model = train.Model(network, optimizer=trainer.optimizer)
        model.train(2, batches_of(20, 6) if group.rank else batches_of(0, 12), [Callback(trainer)])
        epoch = [np.r_[0:4, 20:24], np.r_[4:8, 24:26], np.r_[8:12]]
        close(network, oracle_after(epoch * 2))
        assert (trainer.epoch, trainer.step, trainer.samples) == (2, 6, 36)

    run(2, body)


def test_a_model_in_graph_mode_grows_and_shrinks_and_stops_at_its_steps(tmp_path):
    def main(index):
        ms.set_context(mode=ms.GRAPH_MODE)
        schedule = Schedule({1: 2, 3: 1}, wait=True)
        network, trainer = line_trainer(ringfold.init(), index, policies=[schedule])
        saving = train.ModelCheckpoint("at", str(tmp_path / str(index)))
        model = train.Model(network, optimizer=trainer.optimizer)
        model.train(1, batches_of(24 * index, 24), [Callback(trainer, steps=4), saving])
        batches = [np.r_[0:4], np.r_[4:8, 24:28], np.r_[8:12, 28:32], np.r_[12:16]]
        close(network, oracle_after(batches[: 4 - index]))
        saved = ms.load_checkpoint(saving.latest_ckpt_file_name)
        same(saved["weight"], network.weight)
        assert saved["moments.weight"].asnumpy().all()

    assert run_elastic(1, main, spares=1) == [None] * 2


@ranks(2, killed=[1])
def test_a_model_in_graph_mode_drops_the_batch_of_a_crash_and_trains_on(group):
    def crash(run_context):
        if is_doomed and trainer.step == 1:
            die()

    ms.set_context(mode=ms.GRAPH_MODE)
    (network, trainer), is_doomed = line_trainer(group, group.rank), group.rank == 1
    callbacks = [Callback(trainer), train.LambdaCallback(on_train_step_begin=crash)]
    model = train.Model(network, optimizer=trainer.optimizer)
    model.train(1, batches_of(24 * group.rank, 16), callbacks)
    close(network, oracle_after([np.r_[0:4, 24:28], np.r_[8:12], np.r_[12:16]]))


@ranks(2)
def test_a_model_that_is_a_parameter_server_applies_none_of_its_own_batches(group):
    ms.set_context(mode=ms.GRAPH_MODE)
    network, trainer = line_trainer(group, group.rank, method=ParameterServer())
    model = train.Model(network, optimizer=trainer.optimizer)
    model.train(2, batches_of(24 * group.rank, 8), [Callback(trainer)])
    close(network, oracle_after([np.r_[0:4], np.r_[4:8]] * 2))
