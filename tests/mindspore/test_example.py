"""The example, under the launcher."""

import re
import subprocess
import sys
from pathlib import Path

from job import COMMAND, PATIENCE

EXAMPLE = Path(__file__).parents[2] / "api/examples/train_mindspore.py"


def test_the_example_learns():
    launcher = [COMMAND, "run", "-n", "2", "--min", "1", "--"]
    command = [*launcher, sys.executable, EXAMPLE, "--schedule=2:100,1:100", "--steps=200"]
    output = subprocess.check_output(command, text=True, timeout=PATIENCE)
    (accuracy,) = re.findall(r"held-out accuracy ([\d.]+)%", output)
    assert float(accuracy) > 90
