"""Compiled, and held to the package's names by names.py. Each function's parameters are what its
page takes for granted."""

import ringfold


def in_mindspore(group: ringfold.Group, nn, train, Tensor, network, optimizer, loss, graph):
    inputs = labels = dataset = ...  # noqa: F841
    # sample docs/mindspore.md: import ringfold
    # sample docs/mindspore.md: model = train.Model(
    # sample docs/mindspore.md: try:


def in_paddle(model, optimizer, scheduler, loss, inputs, labels):
    """A whole loop, and a policy."""
    # sample docs/paddle.md: import ringfold
    # sample docs/paddle.md: class Decay(


def in_tensorflow(group: ringfold.Group, tf, model, optimizer, sampler, loss, loss_of):
    x = y = inputs = labels = ...  # noqa: F841
    # sample docs/tensorflow.md: import ringfold
    # sample docs/tensorflow.md: trainer = rtf.Trainer(
    # sample docs/tensorflow.md: global_step
    # sample docs/tensorflow.md: try:


def in_torch_distributed(torch, DistributedDataParallel, model):
    """The backend, and its hook."""
    # sample docs/pytorch.md: torch.distributed
    # sample docs/pytorch.md: from ringfold.torch


def in_torch(group: ringfold.Group, torch, model, optimizer, loss, validate):
    inputs = labels = loader = ...  # noqa: F841
    # sample docs/training.md: import ringfold
    # sample docs/training.md: for images, labels
    # sample docs/training.md: class Report(
    # sample docs/training.md: @optimizer


def on_a_gpu(group: ringfold.Group, stream):
    """tests/python/test_cuda.py runs such calls."""
    # sample docs/python.md: gradients = group.alloc(
