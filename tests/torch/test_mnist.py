"""The MNIST example learns as well at a changing size as in one process."""

import contextlib
import io
import re
import sys
from pathlib import Path

import mnist_torch
import pytest
import torch
import torch._dynamo  # The optimizers would import it in every worker.
from elastic_job import Ledger, run_elastic
from job import script

SIZES = [1, 2, 3, 4, 2, 3, 1]


def run_example(*arguments, spares):
    def main(_):
        torch.set_num_threads(1)
        sys.argv[1:] = arguments
        with contextlib.redirect_stdout(io.StringIO()) as output:
            mnist_torch.main()
        return output.getvalue()

    return "".join(run_elastic(1, main, spares=spares))


def accuracy(output):
    (percent,) = re.findall(r"held-out accuracy (.*)%", output)
    return float(percent)


@pytest.fixture(scope="module")
def alone():
    result = accuracy(run_example("--fixed", spares=0))
    assert result > 90
    return result


@pytest.mark.parametrize("method", mnist_torch.METHODS)
def test_each_method_ends_within_two_points_of_one_process(method, alone, tmp_path):
    ledger = Ledger(tmp_path)
    output = run_example("--method", method, "--log", str(ledger.path), spares=4)
    assert accuracy(output) >= alone - 2
    assert re.search(r"step 50, size 1: loss \d\.\d+, [\d,]+ samples a second", output)
    views = {line.split()[1] for line in ledger.path.read_text().splitlines()}
    assert len(views) == len(SIZES)


def test_under_the_launcher_it_outlives_rank_0_and_then_another(alone, tmp_path):
    ledger = Ledger(tmp_path)
    source = f"""
        import os, signal, sys
        sys.path.insert(0, {str(Path(mnist_torch.__file__).parent)!r})
        import mnist_torch

        class Mortal(mnist_torch.Trainer):
            def before_update(self, gradients):
                if (self.step, self.group.size, self.group.rank) in [(320, 4, 0), (360, 3, 1)]:
                    os.kill(os.getpid(), signal.SIGKILL)
                return super().before_update(gradients)

        mnist_torch.Trainer = Mortal
        sys.argv[1:] = ["--log", {str(ledger.path)!r}]
        mnist_torch.main()
    """
    outcome = script(source, "-n", "1", "--min", "1", "--max", "4", "--bind", "none")
    assert accuracy(outcome.stdout) >= alone - 2
    ledger.check_epochs(4000, 18)
    sizes = [len(parts) for _, parts in ledger.steps()]
    assert sizes[50:700:100] == [1, 2, 3, 3, 2, 3, 1] and sizes[310:400:30] == [4, 3, 2]
