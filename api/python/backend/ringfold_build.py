"""Builds with maturin, and then adds the command and the C header and library to its wheel."""

import base64
import hashlib
import json
import os
import shutil
import stat
import subprocess
import tomllib
import zipfile
from collections.abc import Callable
from pathlib import Path

import maturin
from maturin import (  # noqa: F401
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

HEADER = Path("api/include/ringfold.h")
LIBRARY = "libringfold.so"
PACKAGE = Path("api/python/ringfold")

# With link-time optimisation, cargo compiles the engine in one form for the module and in another
# for the C library, and then generates its code anew for the module and for the command.
os.environ.setdefault("CARGO_PROFILE_RELEASE_LTO", "false")
os.environ.setdefault("MATURIN_NO_MISSING_BUILD_BACKEND_WARNING", "1")


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    name = build(maturin.build_wheel, wheel_directory, config_settings, metadata_directory)
    command, files = build_companions()
    packaged = {f"ringfold/{place}": file for place, file in files.items()}
    extend(Path(wheel_directory, name), {script_place(name): command, **packaged})
    return name


def build_editable(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    name = build(maturin.build_editable, wheel_directory, config_settings, metadata_directory)
    command, files = build_companions()
    for place, file in files.items():
        (PACKAGE / place).parent.mkdir(exist_ok=True)
        shutil.copy(file, PACKAGE / place)
    extend(Path(wheel_directory, name), {script_place(name): command})
    return name


def build(hook: Callable[..., str], *arguments: object) -> str:
    if not shutil.which("cargo"):
        raise SystemExit("ringfold is built from source, which needs Rust: cargo is not on PATH")
    return hook(*arguments)


def build_companions() -> tuple[Path, dict[str, Path]]:
    """The command, and the files for C by their places in the package."""
    # Naming the module gives the dependencies the features that maturin has built them with.
    packages = ["--package=ringfold-python", "--package=ringfold-cli"]
    options = ["--release", "--locked", "--bins", "--message-format=json-render-diagnostics"]
    output = subprocess.check_output(["cargo", "build", *packages, *options], text=True)
    messages = map(json.loads, output.splitlines())
    built = {Path(file).name: Path(file) for it in messages for file in it.get("filenames", [])}
    # A linker asks for the first name and a loader for the second, and a wheel cannot hold a link.
    libraries = {f"lib/{name}": built[LIBRARY] for name in (LIBRARY, soname())}
    return built["ringfold"], {f"include/{HEADER.name}": HEADER, **libraries}


def soname() -> str:
    version = tomllib.loads(Path("Cargo.toml").read_text())["workspace"]["package"]["version"]
    return f"{LIBRARY}.{version.split('.')[0]}"


def script_place(wheel_name: str) -> str:
    project, version, *_ = wheel_name.split("-")
    return f"{project}-{version}.data/scripts/ringfold"


def extend(wheel: Path, files: dict[str, Path]) -> None:
    """Adds files to a wheel, and to its record."""
    with zipfile.ZipFile(wheel) as old:
        entries = [(entry, old.read(entry)) for entry in old.infolist()]
    with zipfile.ZipFile(wheel, "w") as new:
        record = ""
        for place, file in files.items():
            entry, content = zipfile.ZipInfo(place), file.read_bytes()
            mode = 0o755 if os.access(file, os.X_OK) else 0o644
            entry.external_attr = (stat.S_IFREG | mode) << 16
            new.writestr(entry, content, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            record += f"{place},sha256={digest.decode()},{len(content)}\n"
        for entry, content in entries:
            is_record = entry.filename.endswith(".dist-info/RECORD")
            new.writestr(entry, record.encode() + content if is_record else content)
