"""The cells, in PyNative and in graphs."""

import time

import mindspore as ms
import numpy as np
from elastic_job import run_elastic
from job import die, raises, ranks, run, same, total, values
from mindspore import nn, ops
from networks import in_both_modes

import ringfold
from ringfold.mindspore import AllReduce, Broadcast, Rank, Resize, Size, recoverable


def tensor(rank, shape, dtype=np.float32):
    return ms.Tensor(values(rank, shape, dtype))


@in_both_modes
def test_collectives_keep_every_shape_and_type(mode):
    def body(group):
        ms.set_context(mode=mode)
        add = AllReduce(group, "sum")
        for shape, dtype in [((2, 3), np.float16), ((), np.float64), (1, np.int64), (0, np.uint8)]:
            mine = tensor(group.rank, shape, dtype)
            same(add(mine), total(2, shape, dtype))
            same(mine, values(group.rank, shape, dtype))
        result = add(tensor(group.rank, (2, 2)).astype(ms.bfloat16))
        assert result.dtype == ms.bfloat16
        same(result.float(), total(2, (2, 2)))
        same(add(tensor(group.rank, (2, 3)).T), total(2, (2, 3)).T)
        same(AllReduce(group, "any", op="or")(ms.Tensor([group.rank == 1, False])), [True, False])
        mine = tensor(group.rank, 4)
        same(Broadcast(group, "copy", root=1)(mine), values(1, 4))
        same(mine, values(group.rank, 4))

    run(2, body)


def dawdle(seconds, data):
    time.sleep(seconds.item())
    return data


class Branches(nn.Cell):
    """Reduces tensors of one shape, each after a delay of its own."""

    def __init__(self, group, order):
        super().__init__()
        self.order = order
        self.delay = ops.Custom(dawdle, lambda _, it: it, lambda _, it: it, "pyfunc")
        self.reductions = nn.CellList([AllReduce(group, f"branch {i}") for i in range(len(order))])

    def construct(self, delays, tensors):
        results = [None] * len(self.order)
        late = [self.delay(delays[i], tensors[i]) for i in self.order]
        for i in range(len(self.order)):
            results[i] = self.reductions[i](late[self.order.index(i)])
        return ops.stack([results[i] for i in self.order])


@ranks(2)
def test_equal_shapes_that_are_computed_and_used_in_shuffled_order_pair_up(group):
    ms.set_context(mode=ms.GRAPH_MODE)
    random = np.random.default_rng(group.rank)
    order = random.permutation(6).tolist()
    branches = Branches(group, order)
    for _ in range(5):
        delays = ms.Tensor(random.uniform(0, 0.004, (6, 1)))
        same(branches(delays, tensor(group.rank, (6, 4))), total(2, (6, 4))[order])


@ranks(2)
def test_equal_shapes_in_another_program_order_are_refused_by_name(group):
    cells = [AllReduce(group, "weight"), AllReduce(group, "bias")]
    first, second = cells[::-1] if group.rank else cells

    @ms.jit
    def both(data):
        return first(data), second(data + 1)

    names = "rank 1 waits in 'bias'.* rank 0 in 'weight'"
    with raises(ringfold.MismatchError, names, rank=1), recoverable():
        both(tensor(group.rank, 3))


@ranks(2)
def test_a_call_that_repeats_or_that_one_rank_ignores_is_not_optimised_away(group):
    add, is_first = AllReduce(group, "sum"), group.rank == 0

    @ms.jit
    def graph(data):
        add(data)
        if is_first:
            return add(data)
        return add(data + 1)

    same(graph(tensor(group.rank, 3)), total(2, 3) + 1)


class Census(nn.Cell):
    def __init__(self, group):
        super().__init__()
        self.mean, self.rank, self.size = AllReduce(group, "it", op="avg"), Rank(group), Size(group)

    def construct(self, data):
        return self.mean(data), self.rank(), self.size()


@in_both_modes
def test_a_loss_comes_out_as_itself_and_the_same_graph_runs_on_at_the_new_size(mode):
    def body(group):
        ms.set_context(mode=mode)
        census, data = Census(group), ms.Tensor([2.0**group.rank * 3])
        assert [it.item() for it in census(data)] == [7, group.rank, 3]
        with raises(ringfold.PeerLostError, rank=1), recoverable():
            group.barrier()
            if group.rank == 1:
                die()
            census(data)
        group.recover()
        assert [it.item() for it in census(data)] == [7.5, group.rank, 2]

    run(3, body, killed=[1])


@ranks(1)
def test_a_graph_raises_by_itself_outside_a_recoverable_block(group):
    ms.set_context(mode=ms.GRAPH_MODE)
    with raises(ringfold.InvalidArgumentError, "root"):
        Broadcast(group, "copy", root=4)(tensor(0, 3)).asnumpy()


@in_both_modes
def test_one_graph_grows_and_shrinks_the_group(mode):
    def main(index):
        ms.set_context(mode=mode)
        group = ringfold.init()
        resize, census, data = Resize(group), Census(group), ms.Tensor([2.0**index * 3])
        if index < 2:
            assert [it.item() for it in census(data)] == [4.5, index, 2]
            assert [it.item() for it in resize(2)] == [False, False]
            assert [it.item() for it in resize(ms.Tensor(3))] == [True, False]
        assert [it.item() for it in census(data)] == [7, index, 3]
        assert [it.item() for it in resize(ms.Tensor(1))] == [True, index > 0]
        if index == 0:
            assert [it.item() for it in census(data)] == [3, 0, 1]

    assert run_elastic(2, main, spares=1) == [None] * 3
