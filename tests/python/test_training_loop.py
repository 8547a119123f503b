"""The loop of `ringfold.training`: policies, limits, samplers, schedules and bad input."""

from types import SimpleNamespace

import numpy as np
import pytest
from job import fork, raises, ranks, run
from learner import Learner, Oracle, close, gradient

import ringfold
from ringfold.training import (
    GradientVariance,
    PairAveraging,
    ParameterServer,
    Policy,
    Sampler,
    Schedule,
    SynchronousAveraging,
    SynchronousSGD,
    Trainer,
)

HOOKS = [f"{when}_{what}" for when in ("before", "after") for what in ("train", "epoch", "step")]


def recorder(name, log):
    def record(hook):
        return lambda _, it: log.append((name, hook, it.step, it.samples, it.epoch))

    return type("Recorder", (Policy,), {hook: record(hook) for hook in HOOKS})()


@ranks(3)
def test_hooks_before_run_in_order_and_hooks_after_in_reverse(group):
    log = []
    trainer = Trainer(group, Learner(), policies=[recorder(name, log) for name in "ab"])
    for _ in trainer.batches(Sampler(7, 2), samples=11):
        trainer.update({})
    expected = [
        ("before_train", 0, 0, 0),
        ("before_epoch", 0, 0, 0),
        ("before_step", 0, 0, 0),
        ("after_step", 1, 6, 0),
        ("before_step", 1, 6, 0),
        ("after_step", 2, 7, 0),
        ("after_epoch", 2, 7, 0),
        ("before_epoch", 2, 7, 1),
        ("before_step", 2, 7, 1),
        ("after_step", 3, 11, 1),
        ("after_train", 3, 11, 1),
    ]
    assert log == [(name, *it) for it in expected for name in ("ab" if "before" in it[0] else "ba")]


@ranks(2)
def test_a_checkpoint_on_one_worker_resumes_the_job_where_it_was(group):
    learner, policy, oracle = Learner(seed=1 - group.rank), Policy(), Oracle()
    trainer = Trainer(group, learner, policies=[policy])
    if group.rank == 1:
        trainer.step, trainer.samples, policy.state["best"] = 9, 20 + 14, np.float32(0.5)
        learner.velocities = {"gain": np.array(2.0)}
    oracle.velocities = {"weight": 0.0, "bias": 0.0, "gain": 2.0}
    for batch in trainer.batches(Sampler(20, 5, shuffle=False)):
        trainer.update(gradient(learner.weights, batch))
    oracle.learn(range(14, 20))
    close(learner.weights, oracle.weights)
    assert (trainer.step, trainer.samples, trainer.epoch) == (10, 40, 2)
    assert policy.state == {"best": 0.5}


@ranks(2)
def test_one_worker_or_spent_data_ends_the_loop_on_all(group):
    for method in (SynchronousSGD, PairAveraging):
        trainer = Trainer(group, Learner(), method=method())
        for _ in trainer.batches(Sampler(9, 2), epochs=10**9):
            if group.rank == 1 and trainer.step >= 3:
                trainer.stop()
        samples = trainer.samples
        assert (
            len(list(trainer.batches(iter(range(3 * group.rank)), steps=10**9))) == 3 * group.rank
        )
        assert trainer.samples == samples + 3


@ranks(1)
def test_a_loop_that_was_left_in_mid_step_does_not_disturb_the_next(group):
    learner, oracle = Learner(), Oracle()
    trainer = Trainer(group, learner)
    left = trainer.batches(range(5))
    next(left)
    trainer.gradient_ready("bias", np.ones(3))
    for batch in trainer.batches([range(4)]):
        del left
        trainer.update(gradient(learner.weights, batch))
    oracle.learn(range(4))
    close(learner.weights, oracle.weights)


def test_a_sampler_gives_each_epoch_its_own_order_however_it_is_cut():
    sampler = Sampler(100, 8, seed=3)
    first, second = sampler.take(0, 1000).tolist(), sampler.take(100, 1000).tolist()
    assert sorted(first) == sorted(second) == list(range(100)) and first != second
    assert Sampler(100, 1, seed=3).take(137, 5).tolist() == second[37:42]
    assert sampler.take(98, 5).tolist() == first[98:]
    assert Sampler(100, 8, seed=4).take(0, 100).tolist() != first


def test_both_forms_of_a_schedule_ask_for_each_size_once_at_its_step():
    def requests(sizes):
        schedule, asked = Schedule(sizes), {}
        trainer = SimpleNamespace(resize=lambda size, wait: asked.update({trainer.step: size}))
        for step in range(10):
            trainer.step = step
            schedule.after_step(trainer)
        return asked

    assert requests("1:3, 2:3,4:2") == {0: 1, 3: 2, 6: 4}
    assert requests({4: 3, 2: 5}) == {2: 5, 4: 3}


@pytest.mark.parametrize(
    ("sizes", "complaint"),
    [
        ("1:3,2;3", "part 2 of the schedule is '2;3'"),
        ("1:3,0:3", "part 2 of the schedule is '0:3'"),
        ("2:0", "part 1 of the schedule is '2:0'"),
        ("", "part 1 of the schedule is ''"),
        ("1:3,9:1", "the size in part 2 of the schedule is 9, but this job may have 1 to 8"),
        ({100: 2, 200: 9}, "size at step 200 is 9, but this job may have 1 to 8"),
        ({100: 2.0}, "size at step 100 is 2.0"),
        ({-1: 2}, "a step of the schedule is -1"),
        ({"100": 2}, "a step of the schedule is '100'"),
        ([2, 3], r"not \[2, 3\]"),
    ],
)
def test_a_bad_schedule_is_refused_with_the_part_at_fault(sizes, complaint, monkeypatch):
    monkeypatch.setenv("RINGFOLD_MAX_SIZE", "8")
    with raises(ringfold.InvalidArgumentError, complaint):
        Schedule(sizes)


def test_a_size_that_the_job_can_never_have_is_refused_before_training():
    def refused(group, complaint):
        with raises(ringfold.InvalidArgumentError, f"size at step 7 is 4, but {complaint}"):
            next(Trainer(group, Learner(), policies=[Schedule("1:7,4:1")]).batches("a"))
        with raises(ringfold.InvalidArgumentError, f"size is 4, but {complaint}"):
            Trainer(group, Learner()).resize(4)
        trainer = Trainer(group, Learner(), policies=[Schedule({0: 4, 7: group.size})])
        trainer.step = 7
        assert list(trainer.batches("a")) == ["a"]

    assert fork(1, lambda _: refused(ringfold.init(), "this process is alone")) == [0]
    run(2, lambda group: refused(group, "this job may have 1 to 3"), max_size=3)


@ranks(1)
def test_an_iterator_that_lasts_for_fewer_epochs_than_were_asked_for_is_a_warning(group):
    with pytest.warns(match="training ends in epoch 1 of 3: no worker's data"):
        assert list(Trainer(group, Learner()).batches(iter("ab"), epochs=3)) == ["a", "b"]


@ranks(2)
def test_a_batch_size_that_changes_on_one_worker_only_is_refused(group):
    sampler = Sampler(99, 2)
    with raises(ringfold.MismatchError, "batch_size is 2 on rank 0, but 3 on rank 1", rank=1):
        for _ in Trainer(group, Learner()).batches(sampler):
            sampler.batch_size = 2 + group.rank


@ranks(1)
def test_state_that_a_change_would_spoil_is_refused_without_waiting_for_one(group):
    for hook, state, complaint in [
        ("after_step", {"loss": np.ones(2)}, "is a ndarray"),
        ("after_epoch", {"losses": [{0: 0.5}]}, "the key 0 would come back as text"),
    ]:
        spoil = {hook: lambda self, _, state=state: self.state.update(state)}
        trainer = Trainer(group, Learner(), policies=[type("Log", (Policy,), spoil)()])
        with raises(ringfold.InvalidArgumentError, f"the state of Log .*{complaint}"):
            list(trainer.batches("ab"))


@ranks(3)
def test_workers_that_differ_are_all_told_how(group):
    def unlike(change=lambda learner: None, seed=0, **options):
        learner = Learner()
        if group.rank == 2:
            change(learner)
        trainer = Trainer(group, learner, **(options if group.rank == 2 else {}))
        next(trainer.batches(Sampler(9, 2, seed=seed if group.rank == 2 else 0)))

    for complaint, arguments in {
        r'"bias" is a parameter of \[3\] float64 on rank 0, but .* \[1, 3\] float64 on rank 2': {
            "change": lambda it: it.weights.update(bias=np.zeros((1, 3)))
        },
        r'"mask" is a buffer of \[5\] bool on rank 0, but a buffer of \[5\] int8': {
            "change": lambda it: it.others.update(mask=np.zeros(5, np.int8))
        },
        '"extra" is missing on rank 0': {"change": lambda it: it.others.update(extra=np.ones(1))},
        'rank 0 lists the tensor "weight" where rank 2 lists the tensor "bias"': {
            "change": lambda it: it.weights.update(weight=it.weights.pop("weight"))
        },
        r"seed=0\) on rank 0, but Sampler\(9, seed=1": {"seed": 1},
        "the method is SynchronousSGD on rank 0, but PairAveraging": {"method": PairAveraging()},
        r"but SynchronousSGD\(compression='float16'\)": {
            "method": SynchronousSGD(compression="float16")
        },
    }.items():
        with raises(ringfold.MismatchError, complaint, rank=2):
            unlike(**arguments)


@ranks(1)
def test_misuse_is_refused_with_its_cause(group):
    def update(*gradients, policies=()):
        trainer = Trainer(group, Learner(), policies=policies)
        for _ in trainer.batches(range(1)):
            for it in gradients:
                trainer.update(it)

    used, unfit = SynchronousSGD(), Policy()
    Trainer(group, Learner(), method=used)
    unfit.state["code"] = print
    for complaint, mistake in {
        '"size" has a gradient, but is not a parameter': lambda: update({"size": np.ones(1)}),
        r'"bias" has the shape \[3\], but its gradient has \[1\]': lambda: update(
            {"bias": np.ones(1)}
        ),
        "one update for each batch": lambda: update({}, {}),
        "fit for JSON: .*print": lambda: update(policies=[unfit]),
        "already serves a trainer": lambda: Trainer(group, Learner(), method=used),
        "method is <class": lambda: Trainer(group, Learner(), method=SynchronousSGD),
        "is no Policy": lambda: Trainer(group, Learner(), policies=[{100: 2}]),
        "passes is 0": lambda: Trainer(group, Learner(), passes=0),
        "epochs is 1.5": lambda: Trainer(group, Learner()).batches([], epochs=1.5),
        "size is 0": lambda: Trainer(group, Learner()).resize(0),
        "GradientVariance needs a method whose workers are in step": lambda: Trainer(
            group, Learner(), method=PairAveraging(), policies=[GradientVariance()]
        ),
        "alpha is 2": lambda: SynchronousAveraging(alpha=2),
        "servers is 0": lambda: ParameterServer(servers=0),
        "batch_size is 0": lambda: Sampler(5, 0),
    }.items():
        with raises(ringfold.InvalidArgumentError, complaint):
            mistake()
