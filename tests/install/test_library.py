"""The C library under a prefix, found as a C project finds it."""

import os
import shlex
from pathlib import Path

import pytest
from user import (
    EXAMPLES,
    SONAME,
    SOURCE,
    VERSION,
    as_stranger,
    assert_averages,
    assert_benchmarks,
    dynamic,
    run,
)

INSTALL = SOURCE / "api/packaging/install"
BUILT = Path(os.environ["CARGO_TARGET_DIR"], "release")


@pytest.fixture(scope="module")
def prefix(scratch):
    """Staged by someone who keeps their files private, and then moved."""
    stage, named, moved = scratch / "stage", scratch / "named", scratch / "moved"
    environment = os.environ | {"DESTDIR": str(stage)}
    output = run(INSTALL, "--prefix", named, env=environment, cwd=scratch, umask=0o077)
    files = {str(path) for path in stage.rglob("*") if not path.is_dir()}
    assert files == {line for line in output.splitlines() if line.startswith("/")}
    assert not named.exists()
    return Path(f"{stage}{named}").rename(moved)


def pkg_config(libraries, *arguments):
    environment = os.environ | {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    return shlex.split(run("pkg-config", *arguments, env=environment))


def configure(prefix, wanted, *options, **expected):
    project = SOURCE / "tests/install/cmake"
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED={wanted}", *options]
    return run("cmake", "-S", project, "-B", "build", *settings, **expected)


def test_the_library_has_a_soname_and_exports_only_the_listed_symbols(prefix):
    library = prefix / "lib/libringfold.so"
    assert dynamic(library, "SONAME") == [SONAME]
    assert library.resolve().name == f"libringfold.so.{VERSION}"
    exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    assert sorted(exported) == (SOURCE / "tests/install/names/c.txt").read_text().split()


def test_it_and_the_command_need_only_the_system_runtime(prefix):
    runtime = ("ld-linux", "libc.", "libdl.", "libgcc_s.", "libm.", "libpthread.", "librt.")
    for file in (prefix / "lib" / SONAME, prefix / "bin/ringfold"):
        assert all(name.startswith(runtime) for name in dynamic(file, "NEEDED"))


@pytest.mark.parametrize("package", ["ringfold", "ringfold-static"])
def test_pkg_config_finds_it(prefix, here, package):
    assert pkg_config(prefix / "lib", "--modversion", package) == [VERSION]
    flags = pkg_config(prefix / "lib", "--cflags", "--libs", package)
    run("cc", EXAMPLES / "average.c", *flags, "-o", "average")
    is_shared = package == "ringfold"
    assert (SONAME in dynamic("average", "NEEDED")) == is_shared
    search = {"LD_LIBRARY_PATH": str(prefix / "lib")} if is_shared else {}
    assert_averages(prefix / "bin/ringfold", here / "average", **search)


def test_cmake_finds_it_for_c_and_cpp(prefix, here):
    configure(prefix, "0.1")
    run("cmake", "--build", "build")
    assert SONAME in dynamic("build/shared", "NEEDED")
    assert SONAME not in dynamic("build/static", "NEEDED")
    assert_averages(prefix / "bin/ringfold", here / "build/shared")
    assert_averages(prefix / "bin/ringfold", here / "build/static")
    assert as_stranger(here / "build/threads").count("total 10\n") == 4


def test_cmake_takes_it_only_for_the_versions_that_it_serves(prefix, here):
    for wanted in ("", "0.0.1", f"{VERSION};EXACT", f"0...{VERSION}", "0.1...<99"):
        configure(prefix, wanted)
    for wanted in ("99", "0.0.1;EXACT", f"0...<{VERSION}", "0...0.0.1"):
        assert f"version: {VERSION}" in configure(prefix, wanted, succeeds=False)


@pytest.mark.usefixtures("prefix")
def test_an_earlier_build_is_installed_twice_in_a_deeper_folder_without_cargo(here):
    options = ["--prefix=a prefix", "--libdir", "lib/deep", "--build-dir", BUILT]
    for _ in range(2):
        run(INSTALL, *options, env={"PATH": "/usr/bin:/bin"})
    prefix = here / "a prefix"
    flags = pkg_config(prefix / "lib/deep", "--cflags", "--libs", "ringfold")
    run("cc", EXAMPLES / "average.c", *flags)
    configure(prefix, "", f"-Dringfold_DIR={prefix}/lib/deep/cmake/ringfold")
    run("cmake", "--build", "build", "--target", "shared")
    assert_averages(prefix / "bin/ringfold", here / "build/shared")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--prefx", "x"], "unknown argument '--prefx'"),
        (["--prefix"], "--prefix needs a value"),
        (["--libdir", "/usr/lib"], "relative to the prefix"),
        (["--libdir", "../lib"], "relative to the prefix"),
        (["--prefix", "file/x"], "choose another --prefix"),
        (["--build-dir", "."], "there is no ringfold in ."),
        ([], "cargo is not on PATH"),
    ],
)
def test_a_mistake_installs_nothing_and_is_explained(here, arguments, complaint):
    Path("file").touch()
    Path("tools").mkdir()
    for tool in ("bash", "dirname", "mkdir", "readlink"):
        Path("tools", tool).symlink_to(f"/usr/bin/{tool}")
    environment = {"PATH": str(here / "tools")}
    assert complaint in run(INSTALL, "--prefix=new", *arguments, succeeds=False, env=environment)
    assert not any(path.is_file() for path in Path("new").rglob("*"))


def test_a_home_that_is_named_but_missing_is_not_needed(prefix):
    assert_benchmarks(prefix / "bin/ringfold", HOME="/nonexistent", TMPDIR="/nonexistent")


def test_a_rank_of_another_launcher_with_no_home_is_told_to_set_a_secret(prefix, here):
    flags = pkg_config(prefix / "lib", "--cflags", "--libs", "ringfold")
    run("cc", EXAMPLES / "average.c", *flags, f"-Wl,-rpath,{prefix}/lib", "-o", "average")
    job = {"RINGFOLD_SIZE": "2", "RINGFOLD_COORDINATOR": f"unix:install-{os.getpid()}"}
    refusal = as_stranger(here / "average", succeeds=False, RINGFOLD_RANK="0", **job)
    assert "set RINGFOLD_SECRET" in refusal
    both = 'RINGFOLD_RANK=0 "$0" & RINGFOLD_RANK=1 "$0" && wait $!'
    output = as_stranger("sh", "-c", both, here / "average", RINGFOLD_SECRET="theirs", **job)
    assert output.count("of 2: weight 1, mean gradient 0.5\n") == 2
