"""The command and the crates, as cargo gets them."""

import filecmp
import os
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from user import (
    EXAMPLES,
    SOURCE,
    URL,
    VERSION,
    as_stranger,
    assert_averages,
    assert_benchmarks,
    dynamic,
    run,
)

TARGET = Path(os.environ["CARGO_TARGET_DIR"])
PUBLISHED = {
    "ringfold-transport": "transport",
    "ringfold-engine": "engine",
    "ringfold": "api",
    "ringfold-benchmarks": "benchmarks",
    "ringfold-cli": "api/cli",
}
GENERATED = {".cargo_vcs_info.json", "Cargo.lock", "Cargo.toml", "Cargo.toml.orig"}


def warnings(output):
    """Cargo's, but for those about the registry, which are none of our doing."""
    lines = [line for line in output.splitlines() if "warning" in line]
    return [line for line in lines if "network error" not in line and "yanked" not in line]


def install(root, *origin):
    output = run("cargo", "install", "--locked", "--root", root, *origin, cwd=root.parent)
    assert [file.name for file in (root / "bin").iterdir()] == ["ringfold"], output
    assert as_stranger(root / "bin/ringfold", "--version") == f"ringfold {VERSION}\n"
    return root / "bin/ringfold"


@pytest.fixture(scope="module")
def command(scratch):
    return install(scratch / "from-path", "--path", SOURCE / "api/cli")


def build(project, program):
    """Builds with the versions that we have locked, and takes the program out of the cache."""
    shutil.copy(SOURCE / "Cargo.lock", project)
    (TARGET / "release" / program).unlink(missing_ok=True)
    output = run("cargo", "build", "--release", cwd=project)
    assert not warnings(output)
    return shutil.copy(TARGET / "release" / program, project)


def unpack(crate, folder):
    """Puts a crate where it is in the repository, with the times that its files have there.

    Cargo then rebuilds only if a file is missing or a manifest differs. The times in a crate are
    fixed and old, and would make it take any earlier build for this one.
    """
    with tarfile.open(TARGET / f"package/{crate}-{VERSION}.crate") as archive:
        files = {it.name.split("/", 1)[1]: archive.extractfile(it).read() for it in archive}
    assert {"LICENSE-APACHE", "LICENSE-MIT", "README.md"} <= files.keys()
    # Packaging spells out a library's name, which to cargo is a reason to build it again.
    files["Cargo.toml"] = re.sub(rb'\[lib\]\nname = "\w+"\n', b"[lib]\n", files["Cargo.toml"])
    for name, content in files.items():
        file = Path(folder, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        if name not in GENERATED:
            original = SOURCE / (name if name == "README.md" else file)
            assert content == original.read_bytes(), file
            shutil.copystat(original, file)


def test_the_command_installs_from_a_path(command):
    assert_benchmarks(command)


def test_the_command_installs_from_a_git_url(command, here):
    # Cargo ignores the times in its own clones, and takes whatever the target folder holds. So this
    # must come after the build from the path, and be that very build.
    installed = install(here / "root", "--git", URL, "ringfold-cli")
    assert filecmp.cmp(installed, command, shallow=False)
    assert_benchmarks(installed)


def test_the_crates_package_with_no_warning_and_suffice_to_build_the_command(here):
    shutil.rmtree(TARGET / "package", ignore_errors=True)
    # Cargo's own check would build the engine again for each crate.
    output = run("cargo", "package", "--workspace", "--locked", "--no-verify", cwd=SOURCE)
    assert not warnings(output)
    for crate, folder in PUBLISHED.items():
        unpack(crate, folder)
    patches = [f'{crate}.path = "{folder}"' for crate, folder in PUBLISHED.items()]
    workspace = ["[workspace]", 'resolver = "3"', 'members = ["api/cli"]', "[patch.crates-io]"]
    Path("Cargo.toml").write_text("\n".join(workspace + patches[:-1]))
    assert_benchmarks(build(here, "ringfold"))


def test_a_program_and_a_plugin_depend_on_the_git_url(command, here):
    # A dependency from git is compiled again for each commit.
    manifest = f"""
        package = {{ name = "dependent", edition = "2024" }}
        lib.crate-type = ["cdylib"]
        dependencies.ringfold.git = "{URL}"
    """
    Path("Cargo.toml").write_text(manifest)
    Path("src").mkdir()
    Path("src/main.rs").write_text((EXAMPLES / "average.rs").read_text())
    Path("src/lib.rs").write_text("pub use ringfold::init;")
    assert_averages(command, build(here, "dependent"))
    assert dynamic(TARGET / "release/libdependent.so", "SONAME") == []
