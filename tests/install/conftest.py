import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("user")


@pytest.fixture(scope="session")
def scratch():
    """Outside the checkout, and unlike pytest's own folders, open to other users."""
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="ringfold-install-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def here(scratch, monkeypatch):
    """A new working directory."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    folder.chmod(0o755)
    monkeypatch.chdir(folder)
    return folder
