"""The outcome of one race, as Markdown or JSON."""

from __future__ import annotations

import statistics
from dataclasses import asdict, dataclass
from typing import Any

from .case import Case
from .contenders import BY_NAME
from .host import Host
from .rounds import Entry

STEP_NOTE = (
    "The peers make one call a tensor. ringfold uses a gradient set: on tensors in private memory, "
    "or, as ringfold-alloc, in its fused buffer"
)


@dataclass(frozen=True)
class Report:
    case: Case
    rounds: int
    host: Host
    versions: list[str]
    entries: list[Entry]
    # Why a contender could not take part, by name.
    absent: dict[str, str]

    def medians(self) -> dict[str, list[float]]:
        """Those of the contenders that finished."""
        return {it.contender.name: it.medians() for it in self.entries if it.failure is None}

    def fastest_peers(self) -> list[tuple[float, str]]:
        """For each size, the best median and whose it is. Empty if no peer finished."""
        peers = {name: it for name, it in self.medians().items() if BY_NAME[name].is_peer}
        return [min(zip(times, peers)) for times in zip(*peers.values())]

    def leads(self) -> dict[str, list[float]]:
        """The fastest peer's time over ours and over the bare loops'. Above 1 is a lead."""
        fastest = self.fastest_peers()
        return {
            name: [best / time for (best, _), time in zip(fastest, times)]
            for name, times in self.medians().items()
            if fastest and not BY_NAME[name].is_peer
        }

    def costs(self) -> dict[str, list[float]]:
        """Each 16-bit type's time over that of f32."""
        medians = self.medians()
        return {
            name: [time / f32 for time, f32 in zip(times, medians["ringfold"])]
            for name, times in medians.items()
            if BY_NAME[name].type != "f32" and "ringfold" in medians
        }

    def ratios(self) -> dict[str, list[float]]:
        return self.costs() if self.case.types else self.leads()

    def worst(self, ratios: list[float]) -> tuple[float, int]:
        """The ratio, and its size."""
        return (max if self.case.types else min)(zip(ratios, self.case.sizes))

    @staticmethod
    def from_document(document: dict[str, Any]) -> Report:
        case = Case(
            document["operation"],
            document["transport"],
            document["ranks"],
            sizes=document["bytes"],
            model=document["model"],
            types=document.get("types", []),
        )
        entries = [
            Entry(BY_NAME[name], it["rounds_us"], it["failure"])
            for name, it in document["contenders"].items()
        ]
        for entry in entries:
            whole = all(len(it) == len(case.sizes) and min(it) > 0 for it in entry.rounds)
            if not (whole and (entry.rounds or entry.failure)):
                raise ValueError(f"{entry.contender.name} lacks a time for some size")
        rounds = max((len(entry.rounds) for entry in entries), default=0)
        host = Host(**document["host"])
        return Report(case, rounds, host, document["versions"], entries, document["absent"])

    def as_document(self) -> dict[str, Any]:
        contenders = {
            entry.contender.name: {
                "failure": entry.failure,
                "median_us": None if entry.failure else entry.medians(),
                "rounds_us": entry.rounds,
            }
            for entry in self.entries
        }
        ratios = {
            name: {
                "by_size": it,
                "geometric_mean": statistics.geometric_mean(it),
                "worst": self.worst(it)[0],
            }
            for name, it in self.ratios().items()
        }
        return {
            "operation": self.case.operation,
            "model": self.case.model,
            "types": self.case.types,
            "transport": self.case.transport,
            "ranks": self.case.ranks,
            "bytes": self.case.sizes,
            "host": asdict(self.host),
            "versions": self.versions,
            "contenders": contenders,
            "absent": self.absent,
            "fastest_peer": [name for _, name in self.fastest_peers()],
            "ratios": ratios,
        }

    def subject(self) -> str:
        case = self.case
        what = f"a step of {case.model}" if case.model else case.operation
        return f"{what} over {case.transport}, {counted(case.ranks, 'rank')}"

    def as_markdown(self) -> str:
        ratio = "fastest peer's time over ours"
        if self.case.types:
            ratio = "type's time over that of f32, at equal bytes"
        title = (
            f"{self.subject()}: µs a {'step' if self.case.model else 'call'}, "
            f"median of {counted(self.rounds, 'round')}. A ratio is the {ratio}."
        )
        return "\n".join([title, "", *table(self.columns()), "", *self.notes()])

    def columns(self) -> list[list[str]]:
        sizes = self.case.sizes
        columns = [["Size", *map(human_size, sizes)]]
        for entry in self.entries:
            cells = ["failed"] * len(sizes) if entry.failure else map(human_time, entry.medians())
            columns.append([entry.contender.name, *cells])
        if fastest := self.fastest_peers():
            columns.append(["Fastest peer", *(name for _, name in fastest)])
        for name, ratios in self.ratios().items():
            if BY_NAME[name].is_bare:
                continue
            heading = "Ratio" + name.removeprefix("ringfold").replace("-", ", ")
            columns.append([heading, *(f"{ratio:.2f}" for ratio in ratios)])
        return columns

    def summaries(self) -> list[str]:
        lines = []
        for name, ratios in self.ratios().items():
            worst, size = self.worst(ratios)
            mean = statistics.geometric_mean(ratios)
            lines.append(
                f"{name}: geometric mean {mean:.2f}×, worst {worst:.2f}× at {human_size(size)}"
            )
        return lines

    def notes(self) -> list[str]:
        notes = [STEP_NOTE] if self.case.model else self.summaries()
        for entry in self.entries:
            if entry.failure:
                notes.append(f"**{entry.contender.name} failed**: {entry.failure.splitlines()[0]}")
        notes += [f"{name} is absent: it {why}" for name, why in self.absent.items()]
        host = self.host
        notes.append(str(host))
        notes.append(f"Binding: {host.binding(self.case.ranks)}")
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
