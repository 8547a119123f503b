"""Ranks are forked, since importing TensorFlow takes seconds. So only they may compute with it."""

import gc
import os

os.environ |= {"OPENBLAS_NUM_THREADS": "1", "TF_CPP_MIN_LOG_LEVEL": "2"}

import tensorflow as tf

# The hardest case: an operation that waits on this thread stops the whole graph.
tf.config.threading.set_inter_op_parallelism_threads(1)
tf.config.threading.set_intra_op_parallelism_threads(1)

# Otherwise each rank's collector would walk, and so copy, all that the import has made.
gc.freeze()
