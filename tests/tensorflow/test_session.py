"""Sessions that do more than train."""

import numpy as np
import tensorflow as tf
from job import raises, ranks, same, values
from learner import Oracle
from loops import by_hook, close
from modes import session

import ringfold
import ringfold.tensorflow as rtf
from ringfold import training

v1 = tf.compat.v1


@ranks(2)
def test_another_hook_stops_training_at_its_step(group):
    sampler, oracle = training.Sampler(50, 4), Oracle()
    for step in range(3):
        oracle.learn(sampler.take(8 * step, 8))
    hooks = [v1.train.StopAtStepHook(last_step=3)]
    close(by_hook(group, group.rank, sampler, epochs=9, hooks=hooks), oracle.weights)


def test_only_training_uses_up_a_batch_and_checkpoints_are_written(tmp_path):
    @ranks(1)
    def check(group):
        with tf.Graph().as_default():
            x, weight = v1.placeholder(tf.float32, [1]), tf.Variable(0.0, name="weight")
            total, step = rtf.allreduce(group, x), v1.train.get_or_create_global_step()
            optimizer = v1.train.GradientDescentOptimizer(1.0)
            trainer = rtf.Trainer(group, [weight], optimizer)
            train = optimizer.minimize(-weight * x[0], step)
            hook = rtf.SessionHook(trainer, np.float32([[1], [10]]), lambda it: {x: it})
            saver = v1.train.CheckpointSaverHook(str(tmp_path), save_steps=1)
            with v1.train.MonitoredSession(hooks=[hook, saver]) as runner:
                for expected in (1, 10):
                    assert runner.run(total, {x: [7]}) == [7]
                    assert runner.run(total) == [expected]
                    runner.run(train)
                assert runner.should_stop()
        assert tf.train.load_variable(str(tmp_path), "weight") == 11

    check()


@ranks(2)
def test_a_plain_session_of_tensorflow_1_synchronises_slots_and_buffers(group):
    v1.disable_v2_behavior()
    with tf.Graph().as_default():
        weight = v1.Variable(values(group.rank, 3))
        mask = v1.Variable(values(group.rank, 9) > 20, trainable=False)
        optimizer = v1.train.AdamOptimizer(0.5)
        trainer = rtf.Trainer(group, [weight], optimizer)
        with raises(ringfold.InvalidArgumentError, "before making the trainer"):
            optimizer.minimize(tf.reduce_sum(weight), tf.Variable(0, trainable=False))
        train, total = optimizer.minimize(tf.reduce_sum(weight)), rtf.allreduce(group, weight)
        with session() as runner:
            runner.run(v1.global_variables_initializer())
            runner.run(optimizer.get_slot(weight, "m").assign(values(2 + group.rank, 3)))
            for _ in trainer.batches([None]):
                same(runner.run(mask), values(0, 9) > 20)
                same(runner.run(optimizer.get_slot(weight, "m")), values(2, 3))
                same(runner.run(total), 2 * values(0, 3))
                runner.run(train)
            assert (runner.run(weight) < values(0, 3)).all()
