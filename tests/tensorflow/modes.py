"""The three ways to run an operation, and jobs that take newcomers."""

import signal

import tensorflow as tf
from job import FORK, PATIENCE, fork, meeting

import ringfold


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


def elastic(founders, body, *, newcomers=0, killed=()):
    """Runs `body(join, index)` in each process. A newcomer's `join()` waits to be admitted."""
    settings = meeting() | {"max_size": founders + newcomers}
    count = founders + newcomers
    founded, finished = FORK.Event(), FORK.Barrier(count - len(killed))

    def main(index):
        groups = []

        def join():
            if index < founders:
                groups.append(ringfold.init(rank=index, size=founders, **settings))
                founded.set()
            else:
                assert founded.wait(PATIENCE)
                groups.append(ringfold.init(join=True, **settings))
            return groups[0]

        body(join, index)
        finished.wait(PATIENCE)

    codes = fork(count, main, on_failure=finished.abort)
    assert codes == [-signal.SIGKILL if index in killed else 0 for index in range(count)]


def _arrays(nest):
    return tf.nest.map_structure(lambda it: it if it is None else it.numpy(), nest)
