"""Finds the fenced blocks of the docs, and puts fragments into their contexts.

A context is a file in `context/`. A comment there such as `// sample docs/api.md: group.run(`
stands for the one block of that page, in the file's language, that begins so.
"""

import os
import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("TEST_BUILD_DIR", "target/debug")
CONTEXTS = ROOT / "tests/docs/context"
LANGUAGES = {".rs": "rust", ".c": "c", ".py": "python", ".cmake": "cmake"}
# A fence may be in a list or a quotation.
FENCE = re.compile(r"(?P<margin>(?:[ \t>]|[-*+] |\d+[.)] )*)(?P<fence>`{3,}|~{3,})(?P<info>[^`]*)")
MARKER = re.compile(r"^(?P<margin> *)(?://|#) sample (?P<page>\S+): (?P<start>.+)$", re.MULTILINE)


class Wrong(Exception):
    """A sample is wrong, or nothing checks it."""


class Sample(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def of_page(page, text):
    lines = enumerate(text.splitlines(), 1)
    for number, line in lines:
        if not (opening := FENCE.fullmatch(line)):
            continue
        body = []
        for _, inner in lines:
            if inner.strip(" \t>").startswith(opening["fence"]):
                break
            body.append(inner[len(opening["margin"]) :] + "\n")
        else:
            raise Wrong(f"{page}:{number}: this block is never closed")
        yield Sample(page, number, opening["info"].strip(), "".join(body))


def of_docs():
    pages = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    return [it for page in pages for it in of_page(str(page.relative_to(ROOT)), page.read_text())]


def meant_by(marker, context, samples):
    key = marker["page"], LANGUAGES[context.suffix]
    found = [it for it in samples if (it.page, it.language) == key]
    found = [it for it in found if it.text.startswith(marker["start"])]
    if len(found) != 1:
        raise Wrong(f"{context.name}: {len(found)} samples match `{marker[0].strip()}`")
    return found[0]


def fill(context, samples):
    """The text of a context, with its samples in place."""

    def expand(marker):
        text = meant_by(marker, context, samples).text
        return f"{marker[0]}\n{textwrap.indent(text, marker['margin']).rstrip()}"

    return MARKER.sub(expand, context.read_text())


def require_checked(samples, contexts):
    """Shell needs no context, and `text` is not code. All else must be in one of these."""
    placed = {meant_by(it, file, samples) for file in contexts for it in markers(file)}
    for sample in samples:
        if sample.language not in ("sh", "text", *LANGUAGES.values()):
            raise Wrong(f"{sample}: nothing checks `{sample.language}`; output is marked `text`")
        if sample.language in LANGUAGES.values() and sample not in placed:
            raise Wrong(f"{sample}: give this sample a place in tests/docs/context")


def markers(context):
    return MARKER.finditer(context.read_text())
