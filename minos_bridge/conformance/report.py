"""The outcome of a run, as values, as JSON and as Markdown."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from .._core.text import printable
from ..minos.json_form import present
from .raw import WireFormat

# What starts a link, an image, emphasis, code, HTML, an entity, mathematics, a mention or a new cell.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$@#]|:(?=//)|(?<=www)\.", re.IGNORECASE)


class Mode(StrEnum):
    """Where a run's responses come from, and whether they are kept."""

    LIVE = "Live"
    RECORD = "Record"
    REPLAY = "Replay"


class Outcome(StrEnum):
    """How a check ended. One that cannot run is skipped, never passed."""

    PASS = "Pass"
    FAIL = "Fail"
    SKIPPED = "Skipped"


class CheckResult(NamedTuple):
    """One check. `detail` says why it failed or was skipped."""

    id: str
    outcome: Outcome
    detail: str | None = None


class ProbeResult(NamedTuple):
    """One probe's checks. `skipped` is the reason if the probe did not run."""

    probe: str
    checks: tuple[CheckResult, ...]
    skipped: str | None = None


@dataclass(frozen=True, slots=True)
class Report:
    """Every check of one run. `model_rule` is the rule's description."""

    target: str
    wire: WireFormat
    model: str | None
    model_rule: str | None
    mode: Mode
    probes: tuple[ProbeResult, ...]
    run_checks: tuple[CheckResult, ...]
    fixture_source: str | None = None
    fixture_recorded: str | None = None

    def rows(self) -> Iterator[tuple[str, CheckResult]]:
        """Each check with its probe's id, which is `run` for a check on the whole run."""
        for result in (*self.probes, ProbeResult("run", self.run_checks)):
            yield from ((result.probe, check) for check in result.checks)

    def _ending(self, outcome: Outcome) -> list[str]:
        return [f"{probe}:{check.id}" for probe, check in self.rows() if check.outcome is outcome]

    @property
    def passed(self) -> list[str]:
        """The checks that passed, each as `probe:check`."""
        return self._ending(Outcome.PASS)

    @property
    def failed(self) -> list[str]:
        """The checks that failed, each as `probe:check`."""
        return self._ending(Outcome.FAIL)

    @property
    def skipped(self) -> list[str]:
        """The checks that could not run, each as `probe:check`."""
        return self._ending(Outcome.SKIPPED)

    @property
    def summary(self) -> str:
        """The totals, such as `51 passed, 0 failed, 5 skipped`."""
        return f"{len(self.passed)} passed, {len(self.failed)} failed, {len(self.skipped)} skipped"

    def to_json(self) -> str:
        """The text of `conformance.json`."""
        members = present(
            target=self.target,
            wire=self.wire,
            model=self.model,
            modelRule=self.model_rule,
            mode=self.mode,
            fixtureSource=self.fixture_source,
            fixtureRecorded=self.fixture_recorded,
            probes=[present(probe=p.probe, skipped=p.skipped, checks=_to_json(p.checks)) for p in self.probes],
            runChecks=_to_json(self.run_checks),
        )
        return json.dumps(members, indent=2) + "\n"

    def to_markdown(self) -> str:
        """The text of `conformance.md`. What a server or a fixture wrote is escaped, and so stays text."""
        facts = {
            "Mode": self.mode,
            "Wire": self.wire,
            "Model": self.model,
            "Model rule": self.model_rule,
            "Fixture": ", ".join(filter(None, (self.fixture_source, self.fixture_recorded))),
            "Result": self.summary,
        }
        lines = [
            f"# Conformance: {_text(self.target)}",
            "",
            *(f"- {name}: {_text(fact or 'none')}" for name, fact in facts.items()),
            "",
            "| Probe | Check | Outcome | Detail |",
            "| --- | --- | --- | --- |",
            *(f"| {probe} | {c.id} | {c.outcome.lower()} | {_text(c.detail or '')} |" for probe, c in self.rows()),
        ]
        return "\n".join(lines) + "\n"


def _to_json(checks: tuple[CheckResult, ...]) -> list[dict[str, Any]]:
    return [present(**check._asdict()) for check in checks]


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
