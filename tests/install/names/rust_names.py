"""A crate's public names, read from rustdoc's pages, since its JSON needs a nightly compiler."""

import html
import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

# From `half`: that we export them is our promise, but what they have is not.
FOREIGN = {"bf16", "f16"}
# These come and go with the compiler. Of the traits that it implements, we list Send and Sync.
UNSTABLE = re.compile(r"\b(StructuralPartialEq|TrivialClone)\b")
THREADS = re.compile(r"\b(Send|Sync) for ")

SECTION = re.compile(r'<h2 id="([\w-]+)" class="[^"]*section-header')
OWN_SECTIONS = re.compile(r"fields|variants|implementations|(required|provided)-.*")
TRAIT_SECTIONS = re.compile(r"trait-implementations|foreign-impls|implementors")
MEMBER = re.compile(r'id="(\w*method|structfield|variant|associated\w+)\.([\w.]+)')
IMPLEMENTATION = re.compile(r'id="impl-[^"]*".*?<h3 class="code-header">(.*?)</h3>', re.S)


def of_crate(root: Path, crate: str) -> Iterator[str]:
    # As the lint tier runs it, so that nothing is left to do there.
    subprocess.check_call(["cargo", "doc", "--locked", "--workspace", "--no-deps", "-q"], cwd=root)
    metadata = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    target = json.loads(subprocess.check_output(metadata, cwd=root))["target_directory"]
    pages = Path(target, "doc", crate)

    index = (pages / "all.html").read_text()
    for page, kind, name in re.findall(r'<li><a href="((?:\w+/)*(\w+)\.\w+\.html)">(.*?)<', index):
        yield f"{name} ({kind})"
        # An alias shows the members of the standard type that it stands for.
        if name not in FOREIGN and kind != "type":
            yield from members(name, (pages / page).read_text())


def members(owner: str, page: str) -> Iterator[str]:
    _, *parts = SECTION.split(page)
    for title, body in zip(parts[::2], parts[1::2]):
        headers = map(plain, IMPLEMENTATION.findall(body))
        if OWN_SECTIONS.fullmatch(title):
            yield from (f"{owner}::{name} ({kind})" for kind, name in MEMBER.findall(body))
        elif TRAIT_SECTIONS.fullmatch(title):
            yield from (f"{owner}: {header}" for header in headers if not UNSTABLE.search(header))
        elif title == "synthetic-implementations":
            yield from (f"{owner}: {header}" for header in headers if THREADS.search(header))


def plain(header: str) -> str:
    """An `impl` line, without its markup and its bounds."""
    return html.unescape(re.sub(r"<[^>]*>", "", header.split('<div class="where">')[0])).strip()
