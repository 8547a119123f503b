"""Checks what the race tier's run left in a folder, and the verdicts on times that are made up."""

import json
import re
import sys
import unittest
from pathlib import Path
from xml.etree import ElementTree

from racing.contenders import BY_NAME
from racing.host import Host
from racing.plot import draw
from racing.report import Report
from racing.rounds import Entry
from racing.targets import RACES, SIZES, summary

FOLDER = Path(sys.argv.pop())
PEERS = {"openmpi-ob1": 9, "openmpi-ucx": 6, "mpich": 7, "intel-mpi": 8}


def made_up(race, times):
    """Each contender has a list of times by size, one time for all sizes, or None if it failed."""
    entries = [
        Entry(BY_NAME[name], [it if isinstance(it, list) else [it] * len(SIZES)] * 7)
        if it
        else Entry(BY_NAME[name], failure="it crashed")
        for name, it in times.items()
    ]
    return Report(RACES[race].at(SIZES), 7, Host("a processor", 2, 2, "Linux"), [], entries, {})


def verdicts(race, times):
    lines = summary({race: made_up(race, times)}).splitlines()
    rows = [[cell.strip() for cell in it.split("|")[1:-1]] for it in lines if it.startswith("|")]
    return {title: (mean, worst, verdict) for title, mean, worst, _, verdict in rows[2:]}


class Reports(unittest.TestCase):
    def test_a_run_of_the_table_gives_every_target_a_verdict(self):
        found = re.findall(r"(?:met|missed)\* \|$", (FOLDER / "raced.md").read_text(), re.MULTILINE)
        self.assertEqual(len(found), 13)

    def test_the_bare_loops_finish_if_they_have_two_cpus(self):
        race = json.loads((FOLDER / "saved.json").read_text())["races"]["allreduce"]
        self.assertEqual({"bare", "bare-alloc"} <= set(race["ratios"]), race["host"]["threads"] > 1)

    def test_each_race_of_several_sizes_is_drawn_in_three_panels(self):
        rows = ElementTree.parse(FOLDER / "raced.svg").findall("{*}g")
        self.assertEqual([len(row.findall("{*}g")) for row in rows], [3] * 9)

    def test_a_lead_is_over_the_fastest_peer_and_not_the_bare_loops(self):
        found = verdicts("allreduce", {"ringfold": 2.5, "ringfold-alloc": 2.4, "bare": 1, **PEERS})
        self.assertEqual(found["allreduce"], ("2.40×", "2.40× at 8 B", "met"))
        self.assertEqual(found["allreduce, allocated"], ("2.50×", "2.50× at 8 B", "missed"))

    def test_one_slow_size_misses_a_target_for_each_size_and_is_marked_in_the_plot(self):
        times = {"ringfold": [1] * 12 + [8], **PEERS}
        found = verdicts("allreduce", times)
        self.assertEqual(found["allreduce"], ("5.11×", "0.75× at 64 MiB", "missed"))
        self.assertEqual(found["allreduce of 8 bytes"], ("6.00×", "6.00×", "met"))
        self.assertEqual(draw([made_up("allreduce", times)]).count("<circle"), 1)

    def test_a_failed_peer_qualifies_the_verdict(self):
        found = verdicts("all-gather", {"ringfold": 2, **PEERS, "openmpi-ucx": None})
        self.assertEqual(found["all-gather"], ("3.50×", "3.50× at 8 B", "met*"))

    def test_a_type_misses_if_it_takes_too_much_longer_than_f32(self):
        found = verdicts("types", {"ringfold": 10, "ringfold-bf16": 14, "ringfold-f16": 16})
        self.assertEqual([verdict for *_, verdict in found.values()], ["met", "missed"])


unittest.main()
