"""Runs a job that can grow and lose any worker, in forked processes, which start at once."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import uuid
from multiprocessing.connection import wait
from pathlib import Path

from job import COMMAND, FORK, PATIENCE

import ringfold

KILLED = "killed"


def run_elastic(founders, main, *, spares=0):
    """What `main(index)` has returned in each process that was a member, or KILLED.

    Each calls `ringfold.init()`. The spares wait there, until the job wants more workers.
    """
    address = f"unix:test-{uuid.uuid4()}"
    settings = {"COORDINATOR": address, "SECRET": "test", "TIMEOUT": PATIENCE, "MIN_SIZE": 1}
    is_member = FORK.Array("b", [True] * founders + [False] * spares, lock=False)

    def work(index):
        place = {"RANK": index, "SIZE": founders} if index < founders else {"JOIN": 1}
        os.environ.update(variables(settings | place))
        init, groups = ringfold.init, []

        def init_and_tell(**options):
            group = init(**options)
            is_member[index] = True
            groups.append(group)
            return group

        ringfold.init = init_and_tell
        try:
            Path(folder, str(index)).write_bytes(pickle.dumps(main(index)))
        except BaseException:
            traceback.print_exc()
            sys.exit(1)
        # A forked process ends with no exit handlers, which slower ranks would take for a crash.
        for group in groups:
            group.close()

    environment = os.environ | variables(settings)
    command = [COMMAND, "coordinator"]
    processes = [FORK.Process(target=work, args=[index]) for index in range(founders + spares)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as coordinator,
    ):
        try:
            # Rank 0 would run the store itself if nothing listened.
            assert b"listening" in coordinator.stderr.readline()
            for process in processes:
                process.start()
            deadline = time.monotonic() + 2 * PATIENCE
            while alive := [it for i, it in enumerate(processes) if is_member[i] and it.is_alive()]:
                assert wait([it.sentinel for it in alive], deadline - time.monotonic()), "a hang"
            members = [(i, it.exitcode) for i, it in enumerate(processes) if is_member[i]]
            assert all(code in (0, -signal.SIGKILL) for _, code in members), members
            return [
                KILLED if code else pickle.loads(Path(folder, str(index)).read_bytes())
                for index, code in members
            ]
        finally:
            for process in (it for it in processes if it.pid):
                process.kill()
                process.join()
            coordinator.kill()


def variables(settings):
    return {f"RINGFOLD_{name}": str(value) for name, value in settings.items()}


class Ledger:
    """The samples of each attempt at a step, in a file that outlives the workers."""

    def __init__(self, folder):
        self.path = folder / "ledger"

    def write(self, trainer, batch):
        with self.path.open("a") as file:
            print(trainer.step, trainer.group.epoch, trainer.group.rank, *batch, file=file)

    def steps(self):
        """For each step, the view of its last attempt, and that attempt's samples by rank."""
        attempts = {}
        for line in self.path.read_text().splitlines():
            step, view, rank, *batch = map(int, line.split())
            attempts.setdefault(step, {}).setdefault(view, {}).setdefault(rank, []).extend(batch)
        assert sorted(attempts) == list(range(len(attempts)))
        return [max(attempts[step].items()) for step in range(len(attempts))]

    def batches(self):
        return [[it for rank in sorted(parts) for it in parts[rank]] for _, parts in self.steps()]

    def check_epochs(self, length, epochs):
        samples = [sample for batch in self.batches() for sample in batch]
        assert len(samples) == length * epochs
        for start in range(0, len(samples), length):
            assert sorted(samples[start : start + length]) == list(range(length))
