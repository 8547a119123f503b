"""The outcome, as Markdown or JSON."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass

from .host import Host
from .options import Options
from .rounds import Entry

STEP_NOTE = (
    "The peers make one call a tensor. ringfold uses a gradient set: on tensors in private memory, "
    "or, as ringfold-alloc, in its fused buffer"
)


@dataclass(frozen=True)
class Report:
    options: Options
    host: Host
    versions: list[str]
    entries: list[Entry]
    # Why a contender could not take part, by name.
    absent: dict[str, str]

    def finishers(self, *, peers: bool) -> dict[str, list[float]]:
        return {
            entry.contender.name: entry.medians()
            for entry in self.entries
            if entry.failure is None and entry.contender.is_peer == peers
        }

    def fastest_peers(self) -> list[tuple[float, str]]:
        """For each size, the best median and whose it is. Empty if no peer finished."""
        peers = self.finishers(peers=True)
        return [min(zip(times, peers)) for times in zip(*peers.values())]

    def ratios(self) -> dict[str, list[float]]:
        """The fastest peer's time over ours, so that above 1 is a lead."""
        fastest = self.fastest_peers()
        return {
            name: [best / time for (best, _), time in zip(fastest, times)]
            for name, times in self.finishers(peers=False).items()
            if fastest
        }

    def as_json(self) -> str:
        contenders = {
            entry.contender.name: {
                "failure": entry.failure,
                "median_us": None if entry.failure else entry.medians(),
                "rounds_us": entry.rounds,
            }
            for entry in self.entries
        }
        ratios = {
            name: {"by_size": it, "geometric_mean": statistics.geometric_mean(it), "worst": min(it)}
            for name, it in self.ratios().items()
        }
        document = {
            "operation": self.options.operation,
            "model": self.options.model,
            "transport": self.options.transport,
            "ranks": self.options.ranks,
            "bytes": self.options.sizes,
            "host": asdict(self.host),
            "versions": self.versions,
            "contenders": contenders,
            "absent": self.absent,
            "fastest_peer": [name for _, name in self.fastest_peers()],
            "ratios": ratios,
        }
        return json.dumps(document, indent=2)

    def as_markdown(self) -> str:
        options = self.options
        subject = f"a step of {options.model}" if options.model else options.operation
        title = (
            f"{subject} over {options.transport}, {counted(options.ranks, 'rank')}: "
            f"µs a {'step' if options.model else 'call'}, "
            f"median of {counted(options.rounds, 'round')}. "
            "A ratio is the fastest peer's time over ours."
        )
        return "\n".join([title, "", *table(self.columns()), "", *self.notes()])

    def columns(self) -> list[list[str]]:
        sizes = self.options.sizes
        columns = [["Size", *map(human_size, sizes)]]
        for entry in self.entries:
            cells = ["failed"] * len(sizes) if entry.failure else map(human_time, entry.medians())
            columns.append([entry.contender.name, *cells])
        if fastest := self.fastest_peers():
            columns.append(["Fastest peer", *(name for _, name in fastest)])
        for name, ratios in self.ratios().items():
            heading = "Ratio" + name.removeprefix("ringfold").replace("-", ", ")
            columns.append([heading, *(f"{ratio:.2f}" for ratio in ratios)])
        return columns

    def summaries(self) -> list[str]:
        lines = []
        for name, ratios in self.ratios().items():
            worst, size = min(zip(ratios, self.options.sizes))
            mean = statistics.geometric_mean(ratios)
            lines.append(
                f"{name}: geometric mean {mean:.2f}×, worst {worst:.2f}× at {human_size(size)}"
            )
        return lines

    def notes(self) -> list[str]:
        notes = [STEP_NOTE] if self.options.model else self.summaries()
        for entry in self.entries:
            if entry.failure:
                notes.append(f"**{entry.contender.name} failed**: {entry.failure.splitlines()[0]}")
        notes += [f"{name} is absent: it {why}" for name, why in self.absent.items()]
        host = self.host
        notes.append(str(host))
        notes.append(f"Binding: {host.binding(self.options.ranks)}")
        if self.versions:
            notes.append("; ".join(self.versions))
        return [f"- {note}" for note in notes]


def table(columns: list[list[str]]) -> list[str]:
    padded = []
    for heading, *cells in columns:
        width = max(map(len, [heading, *cells]))
        padded.append([cell.rjust(width) for cell in [heading, "-" * (width - 1) + ":", *cells]])
    return [f"| {' | '.join(row)} |" for row in zip(*padded)]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def human_size(size: int) -> str:
    for shift, unit in (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def human_time(time: float) -> str:
    decimals = 2 if time < 10 else 1 if time < 100 else 0
    return f"{time:,.{decimals}f}"
