"""Two hosts of tests/with-hosts, the limited link between them, and what runs over it."""

from __future__ import annotations

import os
import secrets
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from .libraries import ROOT
from .process import RaceError, run, say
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


def require() -> None:
    if os.geteuid() != 0:
        raise RaceError("making hosts in namespaces needs root")
    if not shutil.which("tc", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"):
        say("installing iproute2")
        run(["apt-get", "update"])
        run(["apt-get", "install", "-y", "iproute2"], {"DEBIAN_FRONTEND": "noninteractive"})


def beside_hosts(command: Sequence[str]) -> int:
    """Makes the hosts, runs a command beside them, and returns its status."""
    hosts = [str(ROOT / "tests/with-hosts"), str(len(HOSTS))]
    return subprocess.run([*hosts, *command], check=False).returncode


def limit() -> None:
    for host in HOSTS:
        run(["on", host, "tc", "qdisc", "add", "dev", "eth0", "root", *SHAPER])


def floor_us(size: int) -> float:
    """The time that the link's rate allows for so many bytes of payload."""
    return size * 8 / PAYLOAD_SHARE / BITS_PER_S * 1e6


def job(ranks_per_host: int) -> list[tuple[str, dict[str, str]]]:
    """The host and the variables of each rank."""
    ranks = len(HOSTS) * ranks_per_host
    common = {
        "RINGFOLD_SIZE": str(ranks),
        "RINGFOLD_COORDINATOR": f"{FIRST_ADDRESS}:7000",
        "RINGFOLD_SECRET": secrets.token_hex(),
        # RDMA would go round the limit.
        "RINGFOLD_TRANSPORT": "shm,tcp",
    }
    return [
        (HOSTS[rank // ranks_per_host], {**common, "RINGFOLD_RANK": str(rank)})
        for rank in range(ranks)
    ]


def allreduce(driver: Path, size: int) -> float:
    ranks = job(RANKS_PER_HOST)
    command = [str(driver), "allreduce", "private", str(len(ranks)), str(size)]
    return timed([(host, env, command) for host, env in ranks], size)


def plain(program: Path, size: int, connections: int, ways: str) -> float:
    arguments = [FIRST_ADDRESS, "7001", str(connections), ways, str(size)]
    roles = zip(HOSTS, ["listen", "connect"])
    return timed([(host, {}, [str(program), role, *arguments]) for host, role in roles], size)


def timed(processes: Sequence[Process], size: int) -> float:
    """Runs them all at once, and returns the microseconds that one of them reports."""
    return results(together(processes, Path(processes[0][2][0]).name), [size])[0]


def together(processes: Sequence[Process], name: str) -> str:
    """Runs them all at once, and returns what they print."""
    pool = ThreadPoolExecutor(len(processes))
    runs = [
        pool.submit(run, ["on", host, *command], env, timeout_s=TIMEOUT_S)
        for host, env, command in processes
    ]
    # After a failure the others may wait for long. They end with the hosts.
    pool.shutdown(wait=False)
    try:
        return "".join(done.result() for done in as_completed(runs))
    except RaceError as error:
        raise RaceError(f"{name} failed: {error}") from error


def run_command(work: Callable[[], int]) -> int:
    """Runs a command that uses the hosts, and exits at once if it fails or is stopped."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return work()
    except RaceError as error:
        say(str(error))
        status = 1
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    # Without waiting for the threads that watch processes on the hosts.
    os._exit(status)
