"""Someone who installs ringfold, and someone with few rights who then uses it."""

import os
import re
import subprocess
from pathlib import Path

SOURCE = Path(os.environ["TEST_SOURCE"])
URL = SOURCE.as_uri()
EXAMPLES = SOURCE / "api/examples"
VERSION = re.search(r'^version = "(.*)"', (SOURCE / "Cargo.toml").read_text(), re.M)[1]
SONAME = "libringfold.so.0"

# The password file does not have it, so it has no home there either.
STRANGER = 54321


def run(*command, succeeds=True, **options):
    """What a command prints, on both streams."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run([*map(str, command)], text=True, **streams, **options)
    print(done.stdout, end="")
    assert (done.returncode == 0) == succeeds, f"{command} ended with {done.returncode}"
    return done.stdout


def as_stranger(*command, succeeds=True, **variables):
    """Runs as an ordinary user, who has no home and cannot write in the working directory."""
    # These tests may get little processor time, and none of them is about a silent rank.
    environment = {"PATH": "/usr/bin:/bin", "RINGFOLD_LIVENESS": "5m", "RINGFOLD_TIMEOUT": "5m"}
    if os.geteuid() == 0:
        identity = {"user": STRANGER, "group": STRANGER, "extra_groups": []}
    else:
        identity, environment["HOME"] = {}, "/nonexistent"
    return run(*command, succeeds=succeeds, cwd="/", env=environment | variables, **identity)


def assert_averages(ringfold, *program, **variables):
    """Runs three ranks of a program that does what api/examples/average.c does."""
    output = as_stranger(ringfold, "run", "-n", 3, "--", *program, **variables)
    lines = [f"[{rank}] rank {rank} of 3: weight 1, mean gradient 1" for rank in range(3)]
    assert sorted(output.splitlines()) == lines


def assert_benchmarks(ringfold, **variables):
    """The benchmark fails unless every result is right, in shared memory and over TCP."""
    output = as_stranger(ringfold, "bench", "--max-bytes=64K", "--samples=2", **variables)
    assert "64 KiB" in output


def dynamic(file, tag):
    """The values of a tag, such as NEEDED, in the dynamic section of an ELF file."""
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "--dynamic", file))
