#!/usr/bin/env python3
"""Compares the public names of C, Rust and Python with the lists in this folder."""

import argparse
import difflib
import re
import sys
from pathlib import Path

import python_names
import rust_names

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]


def c_names(header: Path) -> list[str]:
    """The header's functions. The install tier holds the library's symbols to the same list."""
    code = re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text(), flags=re.S)
    return re.findall(r"\b(ringfold_\w+)\(", code)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="bring the lists up to date")
    write = parser.parse_args().write

    found = {
        "c.txt": c_names(ROOT / "api/include/ringfold.h"),
        "python.txt": python_names.of_package(ROOT / "api/python/ringfold"),
        "rust.txt": rust_names.of_crate(ROOT, "ringfold"),
    }
    differences: list[str] = []
    for file, names in found.items():
        lines = [f"{name}\n" for name in sorted(set(names))]
        listed = (HERE / file).read_text().splitlines(keepends=True)
        differences += difflib.unified_diff(listed, lines, file, "the source", n=0)
        if write:
            (HERE / file).write_text("".join(lines))
    sys.stdout.writelines(line for line in differences if not line.startswith("@@"))
    if differences and not write:
        sys.exit(
            "The public names have changed. One that is released stays for good. "
            "If this is meant, run tests/install/names/check.py --write"
        )


if __name__ == "__main__":
    main()
