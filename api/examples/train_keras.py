"""Keras's `fit` on a job that grows, shrinks and survives crashes. It learns to tell spirals apart.

ringfold run -n 2 --min 1 --max 3 -- python train_keras.py --schedule 2:40,3:40,1:1
"""

import argparse

import keras
import numpy as np

import ringfold
import ringfold.tensorflow as rtf
from ringfold import training

METHODS = {
    "sgd": training.SynchronousSGD,
    "averaging": training.SynchronousAveraging,
    "pairs": training.PairAveraging,
    "sharded": training.ShardedSGD,
    "server": training.ParameterServer,
}

parser = argparse.ArgumentParser()
parser.add_argument("--method", choices=METHODS, default="sgd")
parser.add_argument("--schedule", help="size:steps, end to end")
options = parser.parse_args()
policies = [training.Schedule(options.schedule, wait=True)] if options.schedule else []

random = np.random.default_rng(0)
radii, y = random.uniform(0.2, 2, 5000), random.integers(3, size=5000)
angles = 2 * radii + 2 * np.pi * y / 3 + random.normal(0, 0.2, 5000)
x = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1)

model = keras.Sequential(
    [keras.Input([2]), keras.layers.Dense(64, "relu"), keras.layers.Dense(3, "softmax")]
)
model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])

group = ringfold.init()
trainer = rtf.Trainer(group, model, method=METHODS[options.method](), policies=policies)
callback = rtf.Callback(trainer, training.Sampler(4000, 32), lambda batch: (x[batch], y[batch]))
model.fit(callback.dataset, epochs=3, callbacks=[callback], shuffle=False, verbose=0)

if group.rank == 0 and not group.is_detached:
    loss, accuracy = model.evaluate(x[4000:], y[4000:], verbose=0)
    print(f"{trainer.step} steps, held-out loss {loss:.3f}, accuracy {accuracy:.3f}")
