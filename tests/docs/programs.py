"""Compiles or runs a context that has been filled. Each is alone in a scratch folder."""

import os
import subprocess
import sys

from samples import BUILD, ROOT, Wrong


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    if done.returncode:
        raise Wrong(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def launch(*program, **options):
    """The lines that two ranks print, sorted."""
    return sorted(
        call(BUILD / "ringfold", "run", "-n", "2", "--", *program, **options).splitlines()
    )


def rustc(source, *options):
    # deps/ holds stale crates too. Cargo links the current one into the build folder itself, and
    # that names each of its dependencies by hash.
    crate = ["--extern", f"ringfold={BUILD}/libringfold.rlib", "-L", f"dependency={BUILD}/deps"]
    output = ["--out-dir", source.parent]
    call("rustc", "--edition=2024", "-Dwarnings", *crate, *output, *options, source, cwd=ROOT)


def compile_rust(source):
    rustc(source, "--crate-type=lib", "--emit=metadata")


def run_readme(source):
    rustc(source, "-Cstrip=debuginfo")
    lines = launch(source.with_suffix(""))
    if lines != [f"[{rank}] weight 1, mean gradient 0.5" for rank in range(2)]:
        raise Wrong(f"the README's program printed {lines}")


def compile_c(source):
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    call("cc", "-std=c11", *warnings, "-I", ROOT / "api/include", "-fsyntax-only", source)


def configure_cmake(source):
    folder = source.parent
    source.rename(folder / "CMakeLists.txt")
    call(ROOT / "api/packaging/install", "--prefix", folder / "prefix", "--build-dir", BUILD)
    variables = [f"-DCMAKE_PREFIX_PATH={folder}/prefix", f"-DEXAMPLES={ROOT}/api/examples"]
    call("cmake", "-S", folder, "-B", folder / "build", *variables)


def run_python(source):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/python")}
    launch(sys.executable, "-W", "error", source, env=environment)
