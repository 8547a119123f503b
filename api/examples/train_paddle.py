"""Trains a classifier with PaddlePaddle. Resize the job or kill a worker, and it goes on.

pip install paddlepaddle
ringfold run -n 3 --min 1 --max 4 -- python train_paddle.py --method server --passes 2
"""

import argparse

import numpy as np
import paddle
from paddle import nn

import ringfold
from ringfold import training
from ringfold.paddle import Trainer

METHODS = {
    "allreduce": training.SynchronousSGD,
    "reduce": training.ShardedSGD,
    "server": training.ParameterServer,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Learns which of a point's numbers is largest.")
    parser.add_argument("--method", choices=METHODS, default="allreduce")
    parser.add_argument("--passes", type=int, default=1, help="batches to merge into one step")
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()

    points = paddle.to_tensor(np.random.default_rng(0).normal(size=(3000, 4)), "float32")
    points, held_out = points[:2000], points[2000:]
    model = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 4))
    optimizer = paddle.optimizer.Adam(0.02, parameters=model.parameters())

    group, method = ringfold.init(), METHODS[options.method]()
    trainer = Trainer(group, model, optimizer, method=method, passes=options.passes)
    for batch in trainer.batches(training.Sampler(len(points), 32), epochs=options.epochs):
        inputs = points[batch]
        nn.functional.cross_entropy(model(inputs), inputs.argmax(1)).backward()
        optimizer.step()

    if not group.is_detached and group.rank == 0:
        is_right = model(held_out).argmax(1) == held_out.argmax(1)
        print(f"held-out accuracy {is_right.numpy().mean():.1%}")


if __name__ == "__main__":
    main()
