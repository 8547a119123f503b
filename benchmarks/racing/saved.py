"""Results as JSON: one race's document, or under `races` that of each race of the table."""

from __future__ import annotations

import json
from pathlib import Path

from .process import RaceError
from .report import Report


def as_json(reports: dict[str, Report]) -> str:
    documents = {name: report.as_document() for name, report in reports.items()}
    return json.dumps(documents.get("") or {"races": documents}, indent=2)


def load(path: Path, names: list[str] | None) -> dict[str, Report]:
    """The races with these names, or else all."""
    try:
        document = json.loads(path.read_text())
        races = document.get("races", {"": document})
        reports = {name: Report.from_document(it) for name, it in races.items()}
    except OSError as error:
        raise RaceError(f"cannot read {path}: {error.strerror}") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RaceError(f"{path} does not hold the results of a race: {error!r}") from error
    if missing := [name for name in names or [] if name not in reports]:
        raise RaceError(f"{path} has no race named {' or '.join(missing)}")
    return {name: reports[name] for name in names or reports}


def write(path: Path, text: str) -> None:
    try:
        path.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise RaceError(f"cannot write {path}: {error.strerror}") from error
