"""The Python package, by each route in a new virtual environment."""

import os
import sys
import tarfile
from pathlib import Path

from user import EXAMPLES, SONAME, SOURCE, URL, VERSION, as_stranger, assert_averages, dynamic, run

AVERAGE = """
import array, ringfold
group = ringfold.init()
weights, gradients = (array.array("f", [group.rank + it] * 1000) for it in (1, 0))
group.broadcast(weights, root=0)
group.allreduce(gradients, op="avg")
group.barrier()
print(f"rank {group.rank} of {group.size}: weight {weights[0]:g}, mean gradient {gradients[0]:g}")
"""


class Environment:
    def __init__(self, folder):
        self.python, self.ringfold = folder / "bin/python", folder / "bin/ringfold"
        # Root's own interpreter may be in a home that is closed to others.
        base = "/usr/bin/python3" if os.geteuid() == 0 else sys.executable
        run(base, "-m", "venv", "--without-pip", folder)

    def pip(self, *arguments):
        return run(sys.executable, "-m", "pip", "--python", self.python, *arguments)

    def ask(self, expression):
        return as_stranger(self.python, "-c", f"import ringfold; print({expression})").strip()

    def assert_works(self):
        """Tries the module, the command and the C library."""
        assert self.ask("ringfold.__version__") == VERSION
        package = Path(self.ask("*ringfold.__path__"))
        assert pure_files(package) == pure_files(SOURCE / "api/python/ringfold")
        assert_averages(self.ringfold, self.python, "-c", AVERAGE)

        include, library = map(self.ask, ["ringfold.get_include()", "ringfold.get_library_dir()"])
        flags = [f"-I{include}", f"-L{library}", "-lringfold", f"-Wl,-rpath,{library}"]
        run("cc", EXAMPLES / "average.c", *flags, "-o", "average")
        assert SONAME in dynamic("average", "NEEDED")
        assert_averages(self.ringfold, Path("average").resolve())


def pure_files(package):
    files = (it for it in package.rglob("*") if it.suffix in (".py", ".pyi", ".typed"))
    return {file.relative_to(package): file.read_bytes() for file in files}


def tracked_files():
    return [SOURCE / name for name in run("git", "ls-files", "-z", cwd=SOURCE).split("\0") if name]


# A new clone is always compiled. The other routes can then use that build.
def test_the_git_url_installs_with_one_build_of_the_engine(here):
    venv = Environment(here / "venv")
    log = venv.pip("install", "--verbose", f"git+{URL}")
    assert log.count("Compiling ringfold-engine") == 1
    venv.assert_works()


def test_the_wheel_installs_and_uninstalls(here):
    run(sys.executable, "-m", "pip", "wheel", SOURCE)
    (wheel,) = here.glob(f"ringfold-{VERSION}-cp311-abi3-*.whl")
    venv = Environment(here / "venv")
    venv.pip("install", "--no-compile", wheel, "numpy")
    venv.assert_works()
    assert len(list(here.rglob("ringfold-*.dist-info/licenses/LICENSE-*"))) == 2
    overhead = [SOURCE / "benchmarks/python_overhead", "--calls=100", "--rounds=2"]
    run(venv.python, *overhead, env=os.environ | {"RINGFOLD_LIVENESS": "5m"})

    venv.pip("uninstall", "--yes", "ringfold")
    assert not list((here / "venv").rglob("*ringfold*"))


def test_the_source_distribution_installs(here):
    # By default its files have an old time, and cargo would take any earlier build for theirs.
    changed = int(max(file.stat().st_mtime for file in tracked_files())) + 1
    tools = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"SOURCE_DATE_EPOCH": str(changed), "PATH": tools}
    options = ["--sdist", "--no-isolation", "--outdir", here]
    run(sys.executable, "-m", "build", *options, SOURCE, env=environment)
    (sdist,) = here.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert {file.mtime for file in archive} == {changed}

    venv = Environment(here / "venv")
    venv.pip("install", sdist)
    venv.assert_works()
