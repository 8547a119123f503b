"""Two hosts of tests/with-hosts, the limited link between them, and what runs over it."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from .process import RaceError, run
from .rounds import results

HOSTS = ("h1", "h2")
FIRST_ADDRESS = "198.18.0.1"
RANKS_PER_HOST = 4
BITS_PER_S = 10**9
# A burst this small saves a transfer 2 ms at most, and a queue this long drops nothing.
SHAPER = ["tbf", "rate", f"{BITS_PER_S}bit", "burst", "256kb", "latency", "50ms"]
# Of each 1514 bytes that the shaper counts, the rest are Ethernet, IP and TCP headers.
PAYLOAD_SHARE = 1448 / 1514
TIMEOUT_S = 600

# A host, the variables to add there, and a command.
Process = tuple[str, dict[str, str], list[str]]


def limit() -> None:
    for host in HOSTS:
        run(["on", host, "tc", "qdisc", "add", "dev", "eth0", "root", *SHAPER])


def floor_us(size: int) -> float:
    """The time that the link's rate allows for so many bytes of payload."""
    return size * 8 / PAYLOAD_SHARE / BITS_PER_S * 1e6


def allreduce(driver: Path, size: int) -> float:
    ranks = len(HOSTS) * RANKS_PER_HOST
    job = {
        "RINGFOLD_SIZE": str(ranks),
        "RINGFOLD_COORDINATOR": f"{FIRST_ADDRESS}:7000",
        "RINGFOLD_SECRET": secrets.token_hex(),
        # RDMA would go round the limit.
        "RINGFOLD_TRANSPORT": "shm,tcp",
    }
    command = [str(driver), "allreduce", "private", str(ranks), str(size)]
    processes = [
        (HOSTS[rank // RANKS_PER_HOST], {**job, "RINGFOLD_RANK": str(rank)}, command)
        for rank in range(ranks)
    ]
    return timed(processes, size)


def plain(program: Path, size: int, connections: int, ways: str) -> float:
    arguments = [FIRST_ADDRESS, "7001", str(connections), ways, str(size)]
    roles = zip(HOSTS, ["listen", "connect"])
    return timed([(host, {}, [str(program), role, *arguments]) for host, role in roles], size)


def timed(processes: Sequence[Process], size: int) -> float:
    """Runs them all at once, and returns the microseconds that one of them reports."""
    pool = ThreadPoolExecutor(len(processes))
    runs = [
        pool.submit(run, ["on", host, *command], env, timeout_s=TIMEOUT_S)
        for host, env, command in processes
    ]
    # After a failure the others may wait for long. They end with the hosts.
    pool.shutdown(wait=False)
    try:
        return results("".join(done.result() for done in as_completed(runs)), [size])[0]
    except RaceError as error:
        raise RaceError(f"{Path(processes[0][2][0]).name} failed: {error}") from error
