"""Three ways to train the linear model of `learner`. Each returns the weights at the end.

Every process starts from weights of its own. `visit` sees each batch, and `extra` is built into
each step's graph.
"""

import keras
import numpy as np
import tensorflow as tf
from learner import INPUTS, MOMENTUM, RATE, TARGETS, initial

import ringfold.tensorflow as rtf


class Linear(keras.Model):
    def __init__(self, seed, extra=lambda: 0.0):
        super().__init__()
        self.parts = {
            name: self.add_weight(it.shape, keras.initializers.Constant(it.tolist()), name=name)
            for name, it in initial(seed).items()
        }
        self.extra, self.built = extra, True
        self.compile(keras.optimizers.SGD(RATE + seed, MOMENTUM), loss_of)

    def call(self, x):
        return predict(self.parts, x) + self.extra()

    def arrays(self):
        return {name: it.numpy() for name, it in self.parts.items()}


def predict(parts, x):
    return tf.matmul(x, parts["weight"]) + parts["bias"] + parts["gain"]


def loss_of(y, predicted):
    return tf.reduce_sum((predicted - y) ** 2, axis=1) / 2


def load(batch):
    return np.float32(INPUTS[batch]), np.float32(TARGETS[batch])


def by_fit(group, seed, data, *, epochs, visit=load, extra=lambda: 0.0, **options):
    model = Linear(seed, extra)
    callback = rtf.Callback(rtf.Trainer(group, model, **options), data, visit)
    fit(model, callback, epochs=epochs)
    return model.arrays()


def fit(model, *callbacks, **options):
    dataset = next(it.dataset for it in callbacks if isinstance(it, rtf.Callback))
    return model.fit(dataset, callbacks=list(callbacks), shuffle=False, verbose=0, **options)


def by_function(group, seed, data, *, epochs, visit=load, extra=lambda: 0.0, **options):
    module = tf.Module()
    module.parts = {name: tf.Variable(np.float32(it)) for name, it in initial(seed).items()}
    optimizer = keras.optimizers.SGD(RATE + seed, MOMENTUM)
    trainer = rtf.Trainer(group, module, optimizer, **options)

    @tf.function(input_signature=[tf.TensorSpec([None, None])] * 2, autograph=False)
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(loss_of(y, predict(module.parts, x) + extra()))
        variables = module.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    for batch in trainer.batches(data, epochs=epochs, size=len):
        with trainer.guard():
            step(*visit(batch))
    return {name: it.numpy() for name, it in module.parts.items()}


def by_hook(group, seed, data, *, epochs, visit=load, extra=lambda: 0.0, hooks=(), **options):
    v1, weights = tf.compat.v1, {}

    class Reader(v1.train.SessionRunHook):
        def end(self, session):
            weights.update(session.run(parts))

    with tf.Graph().as_default():
        parts = {name: tf.Variable(np.float32(it), name=name) for name, it in initial(seed).items()}
        x, y = v1.placeholder(tf.float32, [None, 4]), v1.placeholder(tf.float32, [None, 3])
        loss = tf.reduce_mean(loss_of(y, predict(parts, x) + extra()))
        global_step = v1.train.get_or_create_global_step()
        optimizer = v1.train.MomentumOptimizer(RATE, MOMENTUM)
        trainer = rtf.Trainer(group, v1.trainable_variables(), optimizer, **options)
        train = optimizer.minimize(loss, global_step)
        hook = rtf.SessionHook(
            trainer, data, lambda it: dict(zip((x, y), visit(it), strict=True)), epochs=epochs
        )
        with v1.train.MonitoredSession(hooks=[hook, *hooks, Reader()]) as session:
            while not session.should_stop():
                with trainer.guard():
                    session.run(train)
    return weights


LOOPS = [by_fit, by_function, by_hook]


def close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=2e-5, err_msg=name)
