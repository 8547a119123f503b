"""What `fit`, Keras's layers and its optimizers bring with them."""

import subprocess
import sys
import threading
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from job import COMMAND, PATIENCE, raises, ranks, same, values
from learner import Oracle
from loops import Linear, close, fit, load

import ringfold
import ringfold.tensorflow as rtf
from ringfold import training

Invalid = ringfold.InvalidArgumentError


def dense(units=2, **options):
    return keras.Sequential([keras.Input([3]), keras.layers.Dense(units, name="last")], **options)


@ranks(2)
def test_every_kind_of_variable_comes_from_the_source_and_trains_alike(group):
    keras.utils.set_random_seed(group.rank)
    tied, frozen = keras.layers.Dense(4), keras.layers.Dense(4, trainable=False)
    dropout, narrow = keras.layers.Dropout(0.5), keras.layers.Dense(1, dtype="bfloat16")
    for dtype in ("int32", "bool"):
        tied.add_weight([3], "zeros", dtype, trainable=False).assign(values(group.rank, 3) > 20)
    unused = tied.add_weight([2], "random_normal", name="unused")
    words = keras.Input([], dtype="int32")
    hidden = keras.layers.BatchNormalization(momentum=1.0)(keras.layers.Embedding(40, 4)(words))
    model = keras.Model(words, narrow(dropout(frozen(tied(tied(hidden))))))
    model.compile(keras.optimizers.SGD(0.001, 0.5, weight_decay=50.0), "mse")
    first = group.broadcast_object([np.float32(it) for it in model.get_weights()])
    data = [(values(10 * group.rank + i, 8, np.int32), values(i, (8, 1))) for i in range(3)]
    dataset = tf.data.Dataset.from_tensor_slices(tuple(map(np.stack, zip(*data, strict=True))))
    fit(model, rtf.Callback(rtf.Trainer(group, model), dataset))

    for variable, before in zip(model.weights, first, strict=True):
        is_trained = variable.trainable and variable is not unused
        assert np.array_equal(np.float32(variable.numpy()), before) != is_trained, variable.path
    state = [np.float64(it.numpy()) for it in model.weights + model.optimizer.variables]
    for ours, theirs in zip(state, group.broadcast_object(state), strict=True):
        same(ours, theirs)
    assert int(model.optimizer.iterations) == 3
    assert len(set(group.all_gather_object(dropout.variables[0].numpy().tobytes()))) == 2


@ranks(2)
def test_other_callbacks_see_the_epochs_and_one_worker_can_stop_all(group):
    model, steps = Linear(group.rank), []
    trainer = rtf.Trainer(group, model)
    callback = rtf.Callback(trainer, training.Sampler(24, 4), load)

    def end_batch(batch, logs):
        steps.append(batch)
        model.stop_training = model.stop_training or (group.rank, trainer.step) == (1, 10)

    watcher = keras.callbacks.LambdaCallback(on_train_batch_end=end_batch)
    history = fit(model, watcher, callback, epochs=2, validation_data=load(np.arange(30, 40)))
    assert (history.epoch, steps) == ([0, 1], [0, 1, 2] * 2)
    assert history.history["val_loss"][1] < history.history["val_loss"][0]
    assert fit(model, watcher, callback, epochs=9).epoch == [2, 3]
    assert trainer.step == 11
    close(model.arrays(), group.broadcast_object(model.arrays()))


@ranks(1)
def test_one_worker_trains_with_eager_and_compiled_gradients(group):
    model, oracle = Linear(0), Oracle()
    trainer = rtf.Trainer(group, model)

    def gradients(x, y):
        with tf.GradientTape() as tape:
            loss = model.compute_loss(x, y, model(x))
        return tape.gradient(loss, model.trainable_variables)

    compiled = tf.function(gradients, jit_compile=True, autograph=False)
    for batch in trainer.batches(training.Sampler(16, 4)):
        if trainer.step % 2:
            trainer.update(compiled(*load(batch)))
        else:
            model.optimizer.apply(gradients(*load(batch)))
            trainer.update()
        oracle.learn(batch)
        close(model.arrays(), oracle.weights)
    assert trainer.step == 4
    with raises(Invalid, "one update for each batch"):
        model.optimizer.apply(gradients(*load([0])))


@ranks(1)
def test_a_gradient_is_handed_over_while_the_backward_pass_goes_on(group):
    tf.config.threading.set_inter_op_parallelism_threads(2)
    has_last = threading.Event()

    class Watcher(rtf.Trainer):
        def gradient_ready(self, name, gradient):
            super().gradient_ready(name, gradient)
            has_last.set()

    def wait(gradient):
        assert has_last.wait(PATIENCE / 2)
        return gradient

    @tf.custom_gradient
    def gate(x):
        return x + 0, lambda it: tf.reshape(tf.numpy_function(wait, [it], it.dtype, False), [1, 2])

    model = keras.Sequential([dense(), keras.layers.Lambda(gate, (2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    trainer = Watcher(group, model)
    fit(model, rtf.Callback(trainer, [(values(0, (1, 3)), values(1, (1, 1)))]))
    assert int(model.optimizer.iterations) == 1


def test_a_saved_model_has_a_plain_optimizer(tmp_path):
    @ranks(1)
    def check(group):
        model, batch = dense(), (values(0, (4, 3)), values(1, (4, 2)))
        model.compile("adam", "mse")
        fit(model, rtf.Callback(rtf.Trainer(group, model), [batch]), epochs=2)
        model.save(tmp_path / "model.keras")
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        loaded.train_on_batch(*batch)
        assert int(loaded.optimizer.iterations) == 3

    check()


@ranks(1)
def test_each_optimizer_of_keras_is_sharded_by_parameter_or_refused(group):
    model = dense(name="net")
    names = "SGD RMSprop Adam AdamW Adadelta Adagrad Adamax Adafactor Nadam Ftrl Lion Lamb"
    for name in names.split():
        optimizer = getattr(keras.optimizers, name)(use_ema=True)
        trainer = rtf.Trainer(group, model, optimizer, method=training.ShardedSGD())
        slots = trainer._adapter.slots()
        assert len(slots) == len(optimizer.variables)
        for owner, slot in slots:
            # Keras names a slot after its parameter.
            if slot.startswith("net_last_"):
                assert owner == "/".join(slot.split("_")[:3]), name
    for optimizer, text in [
        (keras.optimizers.SGD(global_clipnorm=1.0), "global_clipnorm"),
        (keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()), "loss scale"),
    ]:
        with raises(Invalid, text):
            rtf.Trainer(group, model, optimizer, method=training.ParameterServer())


@ranks(2)
def test_an_overflow_on_one_worker_halves_the_loss_scale_on_all(group):
    model = dense()
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 4.0), "mse")
    first = group.broadcast_object(model.get_weights()[0])
    data = [(np.full((1, 3), [1, np.inf][group.rank], np.float32), values(0, (1, 2)))]
    fit(model, rtf.Callback(rtf.Trainer(group, model), data))
    assert float(model.optimizer.dynamic_scale) == 2
    same(model.get_weights()[0], first)


@ranks(2)
def test_models_that_differ_are_refused_with_the_tensor(group):
    model = dense(2 + group.rank, name="net")
    model.compile("sgd", "mse")
    with raises(ringfold.MismatchError, r"net/last/kernel.*\[3, 2\].*\[3, 3\]"):
        fit(model, rtf.Callback(rtf.Trainer(group, model), []))


@ranks(1)
def test_what_would_train_wrongly_is_refused(group):
    with raises(Invalid, "build the model first"):
        rtf.Trainer(group, keras.Sequential([keras.layers.Dense(1)]), keras.optimizers.SGD())
    with raises(Invalid, "compile the model first"):
        rtf.Trainer(group, dense())
    model = Linear(0)
    trainer = rtf.Trainer(group, model)
    with raises(Invalid, "pass `load`"):
        rtf.Callback(trainer, training.Sampler(8, 4))
    with raises(Invalid, "1 gradients came for 3"):
        trainer.update([1.0])
    with raises(Invalid, "stranger.* was not among"):
        model.optimizer.apply([1.0], [tf.Variable(1.0, name="stranger")])
    callback = rtf.Callback(trainer, training.Sampler(8, 4), load)
    for data in (tf.data.Dataset.from_tensors(load([0])).repeat(n) for n in (2, None)):
        with raises(Invalid, "the callback's `dataset`"):
            model.fit(data, callbacks=[callback], shuffle=False, verbose=0)
    with raises(Invalid, "set the trainer's counters"):
        fit(model, callback, initial_epoch=1, epochs=2)
    fit(model, callback)
    assert (trainer.step, int(model.optimizer.iterations)) == (2, 2)
    model.compile("sgd", "mse")
    with raises(Invalid, "after `compile`"):
        fit(model, callback)


def test_the_example_learns_under_the_launcher():
    example = Path(__file__).parents[2] / "api/examples/train_keras.py"
    launcher = [COMMAND, "run", "-n", "2", "--min", "1", "--"]
    command = [*launcher, sys.executable, example, "--schedule", "2:150,1:1"]
    output = subprocess.run(command, stdout=subprocess.PIPE, timeout=2 * PATIENCE, check=True)
    assert float(output.stdout.split()[-1]) > 0.95
