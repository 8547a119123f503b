#!/usr/bin/env python3
"""Compares the public names of C, Rust and Python with the lists in this folder."""

import argparse
import difflib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import python_names
import rust_names

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]


def c_functions(code: str) -> list[str]:
    """The install tier holds the library's symbols to the same list."""
    return re.findall(r"\b(ringfold_\w+)\(", code)


def c_definitions(code: str) -> Iterator[str]:
    """What is compiled into a program: the constants' values, the types, and the fields' order."""
    yield from re.findall(r"#define (RINGFOLD_\w+ \S+)", code)
    for meaning, name in re.findall(r"typedef ([\w ]+) (\w+);", code):
        yield f"{name}: {meaning}"
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", code, flags=re.S):
        for index, field in enumerate(body.split(";")[:-1]):
            yield f"{name}.{index:02}: {field.strip()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="bring the lists up to date")
    write = parser.parse_args().write

    header = (ROOT / "api/include/ringfold.h").read_text()
    code = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.S)
    found = {
        "c.txt": c_functions(code),
        "c_definitions.txt": c_definitions(code),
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
