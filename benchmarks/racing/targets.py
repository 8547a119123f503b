"""The races of `--table`, what each must reach, and the summary of how they fared."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from .case import HALF_TYPES, PARTED, Case
from .contenders import CONTENDERS, Course
from .report import Report, human_size, table

RACES = {
    "allreduce": Case("allreduce"),
    "barrier": Case("barrier", private_only=True),
    "broadcast": Case("broadcast", private_only=True),
    "4-ranks": Case("allreduce", ranks=4, cores=2, private_only=True),
    "8-ranks": Case("allreduce", ranks=8, cores=2, private_only=True),
    "tcp": Case("allreduce", "tcp", private_only=True),
    "types": Case("allreduce", types=HALF_TYPES),
    **{operation: Case(operation, private_only=True) for operation in PARTED},
}
# The targets are for these sizes, and at least so many rounds.
SIZES = [8, *(4**exponent for exponent in range(2, 14))]
ROUNDS = 7


@dataclass(frozen=True)
class Target:
    title: str
    race: str
    # For the geometric mean: the least lead, or in a race of types the greatest cost.
    mean: float
    # The least lead at any size.
    each: float = 0
    contender: str = "ringfold"
    # Judges this one size alone.
    size: int | None = None


TARGETS = [
    Target("allreduce", "allreduce", 2.0, each=1.2),
    Target("allreduce, allocated", "allreduce", 3.0, contender="ringfold-alloc"),
    Target("allreduce of 8 bytes", "allreduce", 2.0, size=8),
    Target("barrier", "barrier", 2.0),
    Target("broadcast", "broadcast", 1.5, each=1.0),
    Target("4 ranks on 2 cores", "4-ranks", 1.5),
    Target("8 ranks on 2 cores", "8-ranks", 1.5),
    Target("allreduce over TCP", "tcp", 1.2, each=1.0),
    *(Target(f"{it} over f32", "types", 1.5, contender=f"ringfold-{it}") for it in HALF_TYPES),
    *(Target(operation, operation, 1.3) for operation in PARTED),
]


@dataclass(frozen=True)
class Verdict:
    target: Target
    report: Report

    def ratios(self) -> list[tuple[float, int]]:
        """Each with its size. Empty if a side of the comparison did not finish."""
        ratios = self.report.ratios().get(self.target.contender, [])
        return [
            it for it in zip(ratios, self.report.case.sizes) if self.target.size in (None, it[1])
        ]

    def is_partial(self) -> bool:
        """Whether the race was less than the one that the target is for."""
        case, host = self.report.case, self.report.host
        course = Course(case.transport, host.binding(case.ranks))
        peers = {it.name for it in CONTENDERS if it.is_peer and not it.excuse(case, course)}
        return (
            self.report.rounds < ROUNDS
            or not peers <= self.report.medians().keys()
            or (self.target.size is None and case.sizes != case.at(SIZES).sizes)
        )

    def cells(self) -> list[str]:
        target, ratios, is_cost = self.target, self.ratios(), bool(self.report.case.types)
        goal = f"{'at most ' if is_cost else ''}{target.mean:.1f}×"
        goal += f", each {target.each:.1f}×" if target.each else ""
        if not ratios:
            return [target.title, "", "", goal, "no result"]
        mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
        worst, size = (max if is_cost else min)(ratios)
        is_met = mean <= target.mean if is_cost else mean >= target.mean and worst >= target.each
        return [
            target.title,
            f"{mean:.2f}×",
            f"{worst:.2f}×" + (f" at {human_size(size)}" if len(ratios) > 1 else ""),
            goal,
            ("met" if is_met else "missed") + ("*" if self.is_partial() else ""),
        ]


def summary(reports: dict[str, Report]) -> str:
    rows = [Verdict(it, reports[it.race]).cells() for it in TARGETS if it.race in reports]
    headings = ["Case", "Geometric mean", "Worst", "Target", "Verdict"]
    lines = [
        "A ratio is the fastest peer's time over ours; for a type, its time over that of f32.",
        "",
        *table([list(column) for column in zip(headings, *rows)]),
    ]
    if any(row[-1].endswith("*") for row in rows):
        lines += ["", f"\\* Not the full race: all peers, the default sizes and {ROUNDS} rounds."]
    return "\n".join(lines)
