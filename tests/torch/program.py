"""A user's program, which imports nothing of ringfold's. It exits with work pending."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def main(rank: int = -1, size: int = -1, store: str = "env://") -> None:
    dist.init_process_group("ringfold", store, world_size=size, rank=rank)
    rank = dist.get_rank()
    dist.all_reduce(tensor := torch.tensor([10**rank]))
    if os.environ.get("TORCHELASTIC_RESTART_COUNT") == "0":
        sys.exit("the first attempt fails, and leaves its keys in the store")
    Path(f"result-{rank}").write_text(str(tensor.item()))

    groups = [dist.new_group() for _ in range(dist.get_world_size())]
    dist.all_reduce(torch.ones(1 << 20), group=groups[rank], async_op=True).get_future()
    dist.irecv(torch.empty(4))
    dist.barrier()


if __name__ == "__main__":
    if sys.argv[1:] == ["spawn"]:
        mp.spawn(main, (2, Path("store").absolute().as_uri()), nprocs=2)
    else:
        main()
