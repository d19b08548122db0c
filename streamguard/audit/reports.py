"""What an audit found, for programs and for people."""

from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa

from streamguard.core.errors import option
from streamguard.core.text import counted, table
from streamguard.core.times import Duration, format_duration, format_time

ROWS = "t0"  # Leaks in which rows exist go under this name.
_PASSED = "no leak found"


@dataclass(frozen=True, repr=False)
class Leak:
    """The row at `t0` depends on the tick stamped `reads` or, unless `exact`, on a later one."""

    t0: int
    symbol: str | None
    reads: int
    exact: bool
    to_the_end: bool
    how: str  # what was done to the later ticks: changed, thinned, cut or advanced
    planted: str | None = None  # the event that it took, if the real ticks did not show it
    t1: int | None = None  # of a label, which may read up to then

    @property
    def ahead(self) -> int:
        return self.reads - self.t0

    def __repr__(self) -> str:
        row = f"the {self.symbol + ' ' if self.symbol else ''}row at {format_time(self.t0)}"
        if self.planted:
            row = f"with {self.planted} planted before it, {row}"
        if self.ahead == 0 and self.exact:
            return (
                f"{row} {'would read' if self.how == 'advanced' else 'reads'} a tick stamped then"
            )
        distance = f"{'' if self.exact else 'at least '}{format_duration(self.ahead)} ahead"
        last = ", the last tick" if self.to_the_end else ""
        if self.t1 is not None:
            last += f", but its t1 claims {format_duration(max(self.t1 - self.t0, 0))}"
        return f"{row} reads {distance}, to {format_time(self.reads)}{last}"

    def to_dict(self) -> dict[str, Any]:
        times = {"t0": format_time(self.t0), "reads": format_time(self.reads)}
        times |= {} if self.t1 is None else {"t1": format_time(self.t1)}
        return asdict(self) | times | {"ahead": format_duration(self.ahead), "ahead_ns": self.ahead}


@dataclass(frozen=True, repr=False)
class PipelineAudit:
    leaks: dict[str, Leak]
    passed: list[str]
    untested: dict[str, str]
    labels: list[str]  # of the untested: those that are meant to look ahead
    unmoved: list[str]  # of the passed: those that no change to the ticks moved
    lookback: dict[str, Duration | None]  # None if no end to it was found
    runs: int
    failures: list[str]  # one for each run on altered ticks that failed
    output: pa.Table
    assumptions: list[str] = field(default_factory=list)  # what "no leak found" rests on

    @property
    def ok(self) -> bool:
        """No leak was found, and something was tested."""
        return not self.leaks and bool(self.passed)

    @property
    def embargo(self) -> Duration | None:
        """What must follow the end of the test labels; None if no embargo is known to be enough."""
        lengths = [self.lookback.get(name) for name in self.passed]
        known = [length for length in lengths if length is not None]
        return max(known) if known and len(known) == len(lengths) else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "leaks": {name: leak.to_dict() for name, leak in self.leaks.items()},
            "passed": self.passed,
            "untested": self.untested,
            "labels": self.labels,
            "unmoved": self.unmoved,
            "lookback": {name: self._lookback_text(name) for name in self.lookback},
            "embargo": None if self.embargo is None else format_duration(self.embargo),
            "rows": len(self.output),
            "runs": self.runs,
            "failures": self.failures,
            "assumptions": self.assumptions,
        }

    def _lookback_text(self, name: str) -> str:
        if name not in self.lookback:
            return "unknown" if name in self.passed else ""
        length = self.lookback[name]
        return "unbounded" if length is None else format_duration(length)

    def _why_no_embargo(self) -> list[str]:
        reasons = {
            "unbounded": "still depended on early ticks at the end of the data",
            "unknown": "did not respond where the lookback was measured. "
            f"Try {option('runs', 2 * self.runs)}",
        }
        lines = ["No embargo is known to be enough. Walk forward: train only on earlier rows."]
        for text, reason in reasons.items():
            if names := [name for name in self.passed if self._lookback_text(name) == text]:
                lines.append(f"  {text}: {', '.join(names)} {reason}.")
        return lines

    def __repr__(self) -> str:
        results = (
            {name: ("LEAK", repr(leak)) for name, leak in self.leaks.items()}
            | dict.fromkeys(self.passed, (_PASSED, ""))
            | dict.fromkeys(self.unmoved, (_PASSED, "it is constant, or follows t0 alone"))
            | {name: ("untested", why) for name, why in self.untested.items()}
        )
        rows = [
            ["(which rows exist)" if name == ROWS else name, result, self._lookback_text(name), why]
            for name, (result, why) in results.items()
        ]
        lines = [table(["column", "result", "lookback", "why"], rows, [False] * 4), ""]
        if self.embargo is not None:
            lines.append(
                f"The columns that passed need an embargo of {format_duration(self.embargo)} "
                "after the test labels end, going by the places where it was measured."
            )
        elif self.passed:
            lines.extend(self._why_no_embargo())
        if self.passed:
            lines.extend(f"Assumed: {assumption}." for assumption in self.assumptions)
        if any(leak.t1 is not None for leak in self.leaks.values()):
            lines.append("Purging relies on t1. Move it to the last tick that the label reads.")
        if leaking := [n for n, leak in self.leaks.items() if n != ROWS and leak.t1 is None]:
            lines.append(
                "If a column is a label, and so meant to look ahead, exempt it: "
                f"{option('ignore', leaking[0])}."
            )
        if any(leak.ahead == 0 for leak in self.leaks.values()):
            lines.append("A row may read only the ticks before its t0: stamp it 1ns after them.")
        if self.failures:
            lines.append(
                f"{counted(len(self.failures), 'run')} on altered ticks showed nothing, first "
                f"because {self.failures[0]!r}"
            )
        lines.append(
            f"{counted(len(self.leaks), 'leak')}, {len(self.passed):,} passed, "
            f"{len(self.untested):,} untested; {counted(len(self.output), 'row')}, "
            f"{counted(self.runs, 'run')}"
        )
        return "\n".join(lines)


@dataclass(frozen=True)
class Breach:
    """How many rows of a table break one rule, and the first of them, counted from 0."""

    rows: int
    row: int
    why: str


@dataclass(frozen=True, repr=False)
class TableAudit:
    leaks: dict[str, Breach]
    passed: list[str]  # checks; a table cannot show how its features were made
    untested: dict[str, str]
    suspicions: dict[str, float]  # feature: its correlation with the label
    rows: int
    effective_sample_size: float

    @property
    def ok(self) -> bool:
        return not self.leaks

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok} | asdict(self)

    def __repr__(self) -> str:
        rows = [
            *(
                [check, "LEAK", f"{counted(b.rows, 'row')}, such as row {b.row}: {b.why}"]
                for check, b in self.leaks.items()
            ),
            *(
                [name, "suspect", f"correlation {r:.2f} with the label: a suspicion, not a proof"]
                for name, r in self.suspicions.items()
            ),
            *([check, _PASSED, ""] for check in self.passed),
            *([check, "untested", why] for check, why in self.untested.items()),
        ]
        return (
            f"{table(['check', 'result', 'why'], rows, [False] * 3)}\n\n"
            f"{counted(len(self.leaks), 'leak')}; {counted(self.rows, 'row')}, "
            f"effective sample size {self.effective_sample_size:,.1f}"
        )
