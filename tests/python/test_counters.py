"""The counters."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from job import eventually, ranks


@ranks(2, hosts=2, transport="shm,tcp")
def test_another_thread_sees_a_wait_grow_while_the_call_is_blocked(group):
    side = group.subgroup([0, 1])

    def release(before):
        eventually(lambda: group.counters().waited[1] > before + 0.05)
        side.barrier()

    if group.rank == 0:
        with ThreadPoolExecutor() as pool:
            released = pool.submit(release, group.counters().waited[1])
            group.allreduce(np.zeros(100, np.float32))
            released.result()
    else:
        side.barrier()
        group.allreduce(np.zeros(100, np.float32))
    counters = group.counters()
    assert counters.bytes_sent == {"shm": 0, "rdma": 0, "tcp": 400}
    assert (len(counters.waited), counters.waited[group.rank], counters.recoveries) == (2, 0, 0)
