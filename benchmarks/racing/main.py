"""One race, from the command line to the report."""

from __future__ import annotations

import signal
import tempfile
from dataclasses import replace
from pathlib import Path

from .contenders import CONTENDERS, Course
from .host import Host
from .libraries import Library, prepare, tensor_bytes
from .options import Options, parse
from .process import RaceError, say
from .report import Report
from .rounds import Entry, race


def main() -> int:
    options = parse([contender.name for contender in CONTENDERS])
    # Unwinding stops the job in progress, which is in a session of its own.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="ringfold-race-") as scratch:
            report = hold(options, Path(scratch))
    except RaceError as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 128 + signal.SIGINT
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    print(report.as_json() if options.json else report.as_markdown())
    return int(not report.entries or any(entry.failure for entry in report.entries))


def hold(options: Options, scratch: Path) -> Report:
    if options.model:
        tensors = tensor_bytes(options.model, options.build_dir)
        options = replace(options, tensors=tensors, sizes=[sum(tensors)])
    chosen = [it for it in CONTENDERS if options.only is None or it.name in options.only]
    absent = {
        it.name: why for it in chosen if (why := it.excuse(options.operation, options.transport))
    }
    entries = [Entry(it) for it in chosen if it.name not in absent]

    libraries: dict[str, Library] = {}
    for name in dict.fromkeys(entry.contender.library for entry in entries):
        try:
            libraries[name] = prepare(name, options.build_dir, scratch)
        except RaceError as error:
            for entry in entries:
                if entry.contender.library == name:
                    entry.fail(error)

    host = Host.here()
    race(entries, libraries, options, Course(options.transport, host.binding(options.ranks)))
    return Report(options, host, [it.version for it in libraries.values()], entries, absent)
