"""A fresh interpreter finds the backend under each launcher, and can exit with work pending."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from ranks import PATIENCE

HERE, TOOLS = Path(__file__).parent, Path(sys.executable).parent
PROGRAM = [sys.executable, str(HERE / "program.py")]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python"]
# Rank 0 knows the store only as localhost, and no home is shared.
TWO_HOSTS = """export WORLD_SIZE=2 MASTER_PORT=29500 HOME=/nonexistent RINGFOLD_PORTS=30000-30002
    RANK=1 MASTER_ADDR=h2 on h1 "$@" &
    RANK=0 MASTER_ADDR=localhost on h2 "$@" && wait $!"""

COMMANDS = {
    "torchrun": [*TORCHRUN, "--standalone", "--nproc-per-node=2", "--max-restarts=1", *PROGRAM],
    "ringfold run": [str(TOOLS / "ringfold"), "run", "-n", "2", "--", *PROGRAM],
    "mp.spawn": [*PROGRAM, "spawn"],
    "two hosts": [str(HERE.parent / "with-hosts"), "2", "sh", "-c", TWO_HOSTS, "sh", *PROGRAM],
}


@pytest.mark.parametrize("launcher", COMMANDS)
def test_a_program_that_only_names_the_backend_runs(launcher: str, tmp_path: Path) -> None:
    if launcher == "two hosts" and os.geteuid() != 0:
        pytest.skip("making hosts needs root")
    outcome = subprocess.run(
        COMMANDS[launcher], cwd=tmp_path, timeout=PATIENCE, capture_output=True, text=True
    )
    assert outcome.returncode == 0, outcome.stderr
    assert [it.read_text() for it in sorted(tmp_path.glob("result-*"))] == ["11", "11"]
    assert "Traceback" not in outcome.stderr and "terminate called" not in outcome.stderr
