"""Runs PyTorch's own distributed tests, from the installed wheel, on three ranks.

usage: suite.py COUNT [PATTERN...]. It fails unless exactly COUNT of them run and pass. The rest
need a GPU or one of PyTorch's own backends, and skip themselves.
"""

import logging
import multiprocessing
import os
import sys
import tempfile
import unittest

# The suite reads these, and decides what to skip, as it is imported.
FOLDER = tempfile.TemporaryDirectory()
os.environ.update(
    BACKEND="ringfold",
    WORLD_SIZE="3",
    TEMP_DIR=FOLDER.name,
    TMPDIR=FOLDER.name,
    OMP_NUM_THREADS="1",
    GLOO_SOCKET_IFNAME="lo",
    KINETO_LOG_LEVEL="6",
    TORCH_CPP_LOG_LEVEL="ERROR",
    CUDA_VISIBLE_DEVICES="",
)
tempfile.tempdir = FOLDER.name

from torch.testing._internal.common_distributed import DistTestCases  # noqa: E402

for feature in ("ddp", "subgroup", "plugin"):
    DistTestCases.backend_feature[feature].add("ringfold")

from torch.testing._internal.distributed import distributed_test as theirs  # noqa: E402


class Suite(theirs.TestDistBackend, theirs.DistributedTest._DistTestBase):
    def setUp(self) -> None:
        super().setUp()
        # Spawned ranks would each import PyTorch again, for every test.
        self._start_processes(multiprocessing.get_context("fork").Process)


def main(count: str, *patterns: str) -> int:
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{pattern}*" for pattern in patterns] or None
    logging.disable(logging.INFO)
    result = unittest.TextTestRunner(warnings="ignore").run(loader.loadTestsFromTestCase(Suite))
    passed = result.testsRun - len(result.skipped) - len(result.failures) - len(result.errors)
    print(f"{passed} of PyTorch's tests passed, and {count} must")
    return 0 if result.wasSuccessful() and passed == int(count) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
