"""The three ways to run an operation."""

import tensorflow as tf


def session(threads=1):
    config = tf.compat.v1.ConfigProto(
        inter_op_parallelism_threads=threads, use_per_session_threads=True
    )
    return tf.compat.v1.Session(config=config)


def eagerly(build, *specs):
    return lambda *values: _arrays(build(*map(tf.convert_to_tensor, values)))


def in_function(build, *specs):
    traced = tf.function(build, autograph=False).get_concrete_function(*specs)
    return eagerly(traced)


def in_session(build, *specs):
    with tf.Graph().as_default():
        inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in specs]
        outputs, runner = build(*inputs), session()
    return lambda *values: runner.run(outputs, dict(zip(inputs, values, strict=True)))


MODES = [eagerly, in_function, in_session]


def _arrays(nest):
    return tf.nest.map_structure(lambda it: it if it is None else it.numpy(), nest)
