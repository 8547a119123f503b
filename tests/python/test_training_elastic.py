"""`ringfold.training` through resizes and crashes."""

import itertools
import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from elastic_job import KILLED, Ledger, run_elastic
from job import COMMAND, FORK, PATIENCE, die, raises, same, script
from learner import INPUTS, RATE, Learner, Oracle, close, gradient

import ringfold
from ringfold.training import (
    PairAveraging,
    ParameterServer,
    Policy,
    Sampler,
    Schedule,
    ShardedSGD,
    SynchronousAveraging,
    SynchronousSGD,
    Trainer,
)

LENGTH = len(INPUTS)
EXACT = {
    "sgd": SynchronousSGD,
    "sharded": ShardedSGD,
    "servers": partial(ParameterServer, servers=2),
}
OTHERS = {
    "averaging": SynchronousAveraging,
    "pairs": PairAveraging,
    "asynchronous": partial(ParameterServer, asynchronous=True),
}


def train(group, method, ledger, *, seed, policies=(), epochs=2, passes=1):
    """Returns the learner, or None from a worker that was detached."""
    learner = Learner(seed)
    trainer = Trainer(group, learner, method=method, policies=policies, passes=passes)
    for batch in trainer.batches(Sampler(LENGTH, 3, seed=5), epochs=epochs):
        ledger.write(trainer, batch)
        trainer.update(gradient(learner.weights, batch))
    return None if group.is_detached else learner


def survivors(results):
    learners = [it for it in results if it not in (None, KILLED)]
    for learner in learners:
        for name, weight in learner.weights.items():
            same(weight, learners[0].weights[name])
    return learners


def replay(ledger, resets=()):
    """One process on the surviving batches. It forgets these velocities, each before its step."""
    oracle = Oracle()
    for step, batch in enumerate(ledger.batches()):
        oracle.velocities |= {name: 0.0 for name, when in resets if when == step}
        oracle.learn(batch)
    return oracle


@pytest.mark.parametrize("name", EXACT)
def test_training_through_a_schedule_equals_one_process(name, tmp_path):
    ledger = Ledger(tmp_path)

    class Check(Policy):
        def before_step(self, trainer):
            assert trainer.group.size == [1, 1, 3, 3, 5, 5, 2, 2, 4, 1][min(trainer.step, 9)]

    def main(index):
        policies = [Schedule("1:2,3:2,5:2,2:2,4:1,1:1", wait=True), Check()]
        group = ringfold.init()
        return train(
            group, EXACT[name](), ledger, seed=index, policies=policies, epochs=4, passes=2
        )

    results = run_elastic(1, main, spares=6)
    assert results[1:] == [None] * 6
    ledger.check_epochs(LENGTH, 4)
    oracle = replay(ledger)
    close(results[0].weights, oracle.weights)
    close(results[0].velocities, oracle.velocities)


@pytest.mark.parametrize("name", EXACT)
def test_a_resize_from_outside_loses_no_optimizer_state(name, tmp_path):
    ledger = Ledger(tmp_path)

    class Operator(Policy):
        """Asks for each size once the job has had the one before for two steps."""

        def after_step(self, trainer):
            group, state = trainer.group, self.state
            sizes = state.setdefault("sizes", [3, 4, 1])
            state["steps"] = state.get("steps", 0) + (group.size == sizes[0])
            if state["steps"] == 2:
                state.update(steps=0, sizes=sizes[1:])
                if len(sizes) == 1:
                    trainer.stop()
                elif group.rank == 0:
                    subprocess.run([COMMAND, "resize", "--no-wait", str(sizes[1])], check=True)

    def main(index):
        group = ringfold.init()
        return train(group, EXACT[name](), ledger, seed=index, policies=[Operator()], epochs=10**6)

    (learner,) = survivors(run_elastic(3, main, spares=1))
    oracle = replay(ledger)
    close(learner.weights, oracle.weights)
    close(learner.velocities, oracle.velocities)


@pytest.mark.parametrize("name", OTHERS)
def test_the_other_methods_learn_through_resizes_and_a_crash(name, tmp_path):
    class Crash(Policy):
        def before_step(self, trainer):
            if trainer.step >= 60 and trainer.group.size == 3 and trainer.group.rank == 0:
                die()

        def after_step(self, trainer):
            # Only steps since the crash count, as rank 0 may lag by any number before it.
            if trainer.step >= 40 and trainer.group.size == 2:
                self.state["steps"] = self.state.get("steps", 0) + 1
                if self.state["steps"] >= 90:
                    trainer.stop()

    def main(index):
        policies = [Schedule({20: 4, 40: 3}, wait=True), Crash()]
        group, ledger = ringfold.init(), Ledger(tmp_path)
        return train(group, OTHERS[name](), ledger, seed=index, policies=policies, epochs=10**6)

    results = run_elastic(2, main, spares=2)
    learners = survivors(results)
    assert (len(learners), results[0], results.count(None)) == (2, KILLED, 1)
    for learner in learners:
        assert learner.rate == RATE
        same(learner.others["count"], np.array(0))
        same(learner.others["mask"], np.arange(5) > 0)
        slopes = [gradient(it.weights, range(LENGTH))["weight"] for it in (learner, Learner())]
        assert np.linalg.norm(slopes[0]) < 0.7 * np.linalg.norm(slopes[1])


def test_a_newcomer_gets_the_batch_size_that_a_policy_has_set(tmp_path):
    ledger = Ledger(tmp_path)

    def main(_):
        sampler = Sampler(LENGTH, 3)

        class Growth(Policy):
            def after_step(self, trainer):
                if trainer.step == 1:
                    sampler.batch_size = 10
                    trainer.resize(2, wait=True)

        trainer = Trainer(ringfold.init(), Learner(), policies=[Growth()])
        for batch in trainer.batches(sampler):
            ledger.write(trainer, batch)

    run_elastic(1, main, spares=1)
    assert list(map(len, ledger.batches())) == [3, 20, 20, 10]
    ledger.check_epochs(LENGTH, 1)


def test_the_weights_of_a_worker_that_leaves_go_into_the_mean():
    def main(index):
        group, learner = ringfold.init(), Learner()
        policies = [Schedule({1: 1}, wait=True)]
        trainer = Trainer(group, learner, method=SynchronousAveraging(), policies=policies)
        for _ in trainer.batches(range(2)):
            trainer.update({})
            if trainer.step == 1:
                learner.weights["gain"][...] = 10 * index
        return learner.weights["gain"]

    assert run_elastic(2, main)[0] == 5


class Doomed:
    """A group whose process dies just before one of its calls."""

    def __init__(self, group, calls):
        self._group, self._calls = group, calls

    def __getattr__(self, name):
        assert "object" not in name, "those calls unpickle"
        member = getattr(self._group, name)
        if callable(member) and not name.startswith("_"):
            self._calls -= 1
            if self._calls < 0:
                die()
        return member


def crash_twice(method, epochs, folders, jobs):
    """Yields the ledger and the results of so many jobs, in which two workers die at random."""
    random = np.random.default_rng(int(os.environ.get("CHAOS_SEED", 8)))
    for _ in range(int(os.environ.get("CHAOS_FAULTS", 2 * jobs)) // 2):
        # The second mostly dies while the survivors of the first are getting their state.
        calls = np.cumsum(random.integers([50, 25]))
        # Until the first state has reached everybody, those two might be all that hold it.
        if calls[0] < 20:
            calls[1] = 50
        lives = dict(zip(random.permutation(4)[:2], calls, strict=True))
        ledger, formed = Ledger(folders.mktemp("crash")), FORK.Barrier(4)
        print(lives)

        def main(index, lives=lives, ledger=ledger, formed=formed):
            group = Doomed(ringfold.init(), lives.get(index, 10**9))
            if index < 4:
                formed.wait(PATIENCE)
            return train(group, method(), ledger, seed=0, epochs=epochs)

        yield ledger, run_elastic(4, main, spares=1)


@pytest.mark.parametrize("name", EXACT)
def test_crashes_at_any_call_leave_each_sample_counted_once(name, tmp_path_factory):
    # Enough for every worker to make 75 calls.
    epochs = 15 if name == "sgd" else 3
    for ledger, results in crash_twice(EXACT[name], epochs, tmp_path_factory, jobs=8):
        assert results.count(KILLED) == 2
        weight = survivors(results)[0].weights["weight"]
        ledger.check_epochs(LENGTH, epochs)
        # All that a crash may cost is some of the sharded velocities.
        views = [view for view, _ in ledger.steps()]
        changes = [step for step in range(1, len(views)) if views[step] != views[step - 1]]
        risks = [] if name == "sgd" else list(itertools.product(Oracle().weights, changes))
        losses = (it for n in range(len(risks) + 1) for it in itertools.combinations(risks, n))
        outcomes = (replay(ledger, it).weights["weight"] for it in losses)
        assert any(np.allclose(weight, it, 1e-9, 1e-12) for it in outcomes)


@pytest.mark.parametrize("name", OTHERS)
def test_the_other_methods_end_on_one_model_after_crashes_at_any_call(name, tmp_path_factory):
    for _, results in crash_twice(OTHERS[name], 12, tmp_path_factory, jobs=3):
        assert len(survivors(results)) >= 2
        assert np.isfinite(survivors(results)[0].weights["weight"]).all()


@pytest.mark.parametrize("finishers", [(), (1,), (1, 3)])
@pytest.mark.parametrize("name", EXACT)
def test_a_step_that_only_some_finish_counts_once(name, finishers, tmp_path):
    """Rank 2 dies in the fourth step. If rank 1 alone has finished that, it then dies too."""
    ledger = Ledger(tmp_path)

    def main(index):
        group, method = ringfold.init(), EXACT[name]()
        exchange = "_before_update" if name == "sgd" else "_pull"
        real, calls = getattr(method, exchange), itertools.count()

        def failing(*arguments):
            result = real(*arguments)
            if next(calls) == 3:
                group.barrier()
                if index == 2:
                    group.receive(np.empty(1), 0), group.receive(np.empty(1), 1)
                    group.receive(np.empty(1), 3), die()
                group.send(np.empty(1), 2, wait=False)
                if index not in finishers:
                    group.receive(np.empty(1), 2)
            return result

        def dying(*arguments, mend=method._mend):
            mend(*arguments)
            if finishers == (1,) and group.epoch == 2:
                group.barrier()
                if index == 1:
                    die()

        setattr(method, exchange, failing)
        method._mend = dying
        return train(group, method, ledger, seed=index)

    learner = survivors(run_elastic(4, main))[0]
    ledger.check_epochs(LENGTH, 2)
    steps_kept = 4 if len(finishers) == 2 else 3
    assert [view == 1 for view, _ in ledger.steps()].count(True) == steps_kept
    lost = {
        "sgd": [],
        "sharded": ["gain", "bias"][: 1 + (finishers == (1,))],
        "servers": ["weight"],
    }
    oracle = replay(ledger, [(it, steps_kept) for it in lost[name]])
    close(learner.weights, oracle.weights)
    close(learner.velocities, oracle.velocities)


def test_a_worker_tries_its_own_batch_again_after_a_loss_in_a_call_of_its_own():
    has_batch = FORK.Barrier(2)

    def main(index):
        group, learner, seen = ringfold.init(), Learner(), []
        trainer = Trainer(group, learner)
        for batch in trainer.batches("abc"):
            seen.append(batch)
            if seen == ["a", "b"]:
                has_batch.wait(PATIENCE)
                if index == 1:
                    die()
            with trainer.guard():
                group.barrier()
            trainer.update({})
        return "".join(seen), trainer.step, trainer.samples

    assert run_elastic(2, main) == [("abbc", 3, 4), KILLED]


def test_an_epoch_that_only_some_have_ended_is_not_begun_again():
    def main(index):
        group, seen = ringfold.init(), []

        class Lagging(Policy):
            def after_epoch(self, trainer):
                if group.size == 3:
                    group.barrier()
                    if index == 2:
                        group.receive(np.empty(1), 0), group.receive(np.empty(1), 1), die()
                    group.send(np.empty(1), 2, wait=False)
                    if index == 0:
                        group.receive(np.empty(1), 2)

        trainer = Trainer(group, Learner(), policies=[Lagging()])
        for batch in trainer.batches("ab", epochs=2):
            seen.append(batch)
        return "".join(seen)

    assert run_elastic(3, main) == ["abab", "abab", KILLED]


def test_a_newcomer_with_another_model_is_told_why_and_the_job_goes_on(tmp_path):
    ledger = Ledger(tmp_path)

    def main(index):
        group = ringfold.init()
        if index < 2:
            return train(group, None, ledger, seed=0, policies=[Schedule({2: 3}, wait=True)])
        learner = Learner()
        learner.weights["bias"] = np.zeros(4)
        with raises(ringfold.MismatchError, r'"bias" is a parameter of \[3\].*\[4\]', rank=2):
            next(
                Trainer(group, learner, policies=[Schedule({})]).batches(Sampler(LENGTH, 3, seed=5))
            )
        return None

    close(survivors(run_elastic(2, main, spares=1))[1].weights, replay(ledger).weights)
    ledger.check_epochs(LENGTH, 2)


def test_newcomers_that_outlive_all_who_had_the_model_do_not_start_afresh(tmp_path):
    def main(index):
        group, method = ringfold.init(), SynchronousSGD()
        policies = [Schedule({2: 2}, wait=True)]
        if index == 0:
            method._mend = lambda *_: group.size == 1 or die()
        with raises(ringfold.StateLostError):
            train(group, method, Ledger(tmp_path), seed=0, policies=policies)

    assert run_elastic(1, main, spares=1) == [KILLED, None]


def test_under_the_launcher_training_goes_on_while_a_newcomer_starts():
    source = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import ringfold
        from learner import Learner, gradient
        from ringfold.training import Sampler, Schedule, Trainer

        learner = Learner()
        trainer = Trainer(ringfold.init(), learner, policies=[Schedule({{5: 2}})])
        for batch in trainer.batches(Sampler(53, 4), steps=10**9):
            trainer.update(gradient(learner.weights, batch))
            if trainer.group.size == 2:
                trainer.stop()
        print("ended", trainer.step > 6, trainer.step, learner.weights["gain"])
    """
    ends = [it.partition("] ")[2] for it in script(source, "-n", "1").stdout.splitlines()]
    assert len(ends) == 2 and ends[0] == ends[1] and ends[0].startswith("ended True")


def test_a_size_that_cannot_be_had_is_a_warning_and_changes_no_weights():
    source = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import ringfold
        from learner import Learner
        from ringfold.training import Schedule, SynchronousAveraging, Trainer

        group, learner, policies = ringfold.init(), Learner(), [Schedule({{1: 3}}, wait=True)]
        trainer = Trainer(group, learner, method=SynchronousAveraging(), policies=policies)
        for _ in trainer.batches(range(2)):
            if trainer.step == 1:
                print("kept", learner.weights["gain"] == group.rank)
            trainer.update({{}})
            learner.weights["gain"][...] = group.rank
    """
    outcome = script(source, "-n", "2", "--slots", "2")
    assert outcome.stdout.count("kept True") == 2
    assert outcome.stderr.count("training goes on at its present size: ") >= 2
