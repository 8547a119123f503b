"""Trains a classifier in a MindSpore graph. Resize the job or kill a worker, and it goes on.

pip install mindspore "numpy<2"
ringfold run -n 2 --min 1 --max 4 -- python train_mindspore.py --schedule 2:200,3:200,1:200
"""

import argparse

import mindspore as ms
import numpy as np
from mindspore import nn

import ringfold
from ringfold import training
from ringfold.mindspore import Trainer


def main() -> None:
    parser = argparse.ArgumentParser(description="Learns which of a point's numbers is largest.")
    parser.add_argument("--schedule", help="size:steps, laid end to end")
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    # The steps are so short that, with no wait, training would end before a newcomer had started.
    policies = [training.Schedule(options.schedule, wait=True)] if options.schedule else []

    ms.set_context(mode=ms.GRAPH_MODE)
    points = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)
    points, held_out = points[:2304], points[2304:]
    network = nn.SequentialCell(nn.Dense(4, 32), nn.ReLU(), nn.Dense(32, 4))
    optimizer = nn.Momentum(network.trainable_params(), 0.1, 0.9)

    group = ringfold.init()
    trainer = Trainer(group, network, optimizer, policies=policies)
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    step = nn.TrainOneStepCell(nn.WithLossCell(network, loss), trainer.optimizer)
    for batch in trainer.batches(training.Sampler(len(points), 32), steps=options.steps):
        step(ms.Tensor(points[batch]), ms.Tensor(points[batch].argmax(1), ms.int32))

    if not group.is_detached and group.rank == 0:
        is_right = network(ms.Tensor(held_out)).asnumpy().argmax(1) == held_out.argmax(1)
        print(f"held-out accuracy {is_right.mean():.1%}")


if __name__ == "__main__":
    main()
