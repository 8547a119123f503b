"""Races, from the command line to their reports."""

from __future__ import annotations

import os
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from . import saved
from .case import Case
from .contenders import BY_NAME, CONTENDERS, Contender, Course
from .host import Host, confined
from .libraries import Library, prepare, tensor_bytes
from .options import Options, parse
from .plot import draw
from .process import RaceError, say
from .report import Report
from .rounds import Entry, lap, race
from .targets import summary


def main() -> int:
    options = parse(list(BY_NAME))
    # Unwinding stops the job in progress, which is in a session of its own.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.load:
            return present(saved.load(options.load, options.table).items(), options)
        with tempfile.TemporaryDirectory(prefix="ringfold-race-") as scratch:
            return present(hold_all(options, Path(scratch)), options)
    except RaceError as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Or Python would fail again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def present(races: Iterable[tuple[str, Report]], options: Options) -> int:
    """Saves and prints each race as it ends, and returns the exit status."""
    reports: dict[str, Report] = {}
    for name, report in races:
        reports[name] = report
        if options.save:
            saved.write(options.save, saved.as_json(reports))
        if not options.json:
            print(report.as_markdown(), end="\n\n" if name else "\n", flush=True)
    if options.json:
        print(saved.as_json(reports), flush=True)
    elif "" not in reports:
        print(summary(reports), flush=True)
    if options.plot:
        saved.write(options.plot, draw(list(reports.values())))
    entries = [entry for report in reports.values() for entry in report.entries]
    return int(not entries or any(entry.failure for entry in entries))


def hold_all(options: Options, scratch: Path) -> Iterator[tuple[str, Report]]:
    libraries: dict[str, Library] = {}
    for number, (name, case) in enumerate(options.cases.items()):
        if name:
            say(f"race {number + 1} of {len(options.cases)}: {name}")
        with confined(case.cores):
            report = hold(case, options, libraries, scratch)
        yield name, report


def hold(case: Case, options: Options, libraries: dict[str, Library], scratch: Path) -> Report:
    """Adds to `libraries` those that it is the first to need."""
    if case.model:
        tensors = tensor_bytes(case.model, options.build_dir)
        case = replace(case, tensors=tensors, sizes=[sum(tensors)])
    host = Host.here()
    course = Course(case.transport, host.binding(case.ranks))

    def is_chosen(it: Contender) -> bool:
        if case.private_only and it.buffers != "private":
            return False
        return it.name in options.only if options.only else it.is_invited(case, course)

    chosen = list(filter(is_chosen, CONTENDERS))
    absent = {it.name: why for it in chosen if (why := it.excuse(case, course))}
    entries = [Entry(it) for it in chosen if it.name not in absent]

    needed = dict.fromkeys(entry.contender.library for entry in entries)
    for name in [it for it in needed if it not in libraries]:
        try:
            libraries[name] = prepare(name, options.build_dir, scratch)
        except RaceError as error:
            for entry in entries:
                if entry.contender.library == name:
                    entry.fail(error)

    def time(it: Contender) -> list[float]:
        return lap(it, libraries[it.library], case, course, options.timeout_s)

    race(entries, options.rounds, time)
    versions = [libraries[name].version for name in needed if name in libraries]
    return Report(case, options.rounds, host, versions, entries, absent)
