"""The audit of a pipeline: how its runs are spent, and what each one shows.

A leak is reported only from a run in which every tick before a cutoff was left alone, and a row
up to that cutoff changed all the same, or a label that had ended before it.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, cycle, islice

import numpy as np
import pyarrow as pa

from streamguard.audit import calendar as calendar
from streamguard.audit import cutoffs as points
from streamguard.audit import plants
from streamguard.audit.lookback import Lookbacks, differing
from streamguard.audit.outputs import SETTLED_BY_T1, Comparison, PipelineOutput
from streamguard.audit.outside_reads import outside_reads
from streamguard.audit.pipelines import UserPipeline
from streamguard.audit.reports import ROWS, Leak, PipelineAudit
from streamguard.core.arrow import Array, to_arrow
from streamguard.core.errors import InputError, option, suggestion
from streamguard.core.times import Duration, format_time

# Small moves pass a filter for outliers, and large ones cross a threshold.
_MOVES = (0.002, 0.05, 0.0004, 0.2)
_LARGEST_NOISE = 1e-3  # of a column's typical size. Beyond it, rounding flipped a decision.
# Of several offending rows, the one shown has the plainest evidence, then the longest reach.
_PLAINNESS = {"advanced": 0, "thinned": 1, "cut": 1, "changed": 2}
_FROM_ELSEWHERE = (
    "it follows neither the ticks nor the calendar, so it seems to come from data that the audit "
    "was not given. Pass that table with the ticks"
)
_ALWAYS_ASSUMED = (
    "the rows and events that were tried stand for the rest",
    "the constants that the code holds were not fitted on these ticks",
    "each tick was known at its stamp",
)
_UNSTABLE = "it differs between runs on the same ticks. Seed its randomness, and keep no state"


@dataclass(frozen=True)
class Probe:
    """What happens to the ticks from `cutoff` on.

    They are `cut` off, or `changed` in value. `thinned` also drops some, and `advanced` also
    moves the first onto the cutoff.
    """

    how: str
    cutoff: int
    move: float
    seed: int


@dataclass
class Finding:
    """The row at `limit` reads stamp number `read` or a later one, but none from `unread` on."""

    probe: Probe
    limit: int
    symbol: int
    read: int
    unread: int
    stride: int = 1
    planted: str | None = None
    t1: int | None = None


class Search:
    def __init__(
        self,
        pipeline: UserPipeline,
        budget: int,
        seed: int,
        ignore: list[str],
        inclusive: bool,
        progress: Callable[[float], None],
    ) -> None:
        self._pipeline, self._budget, self._progress = pipeline, budget, progress
        self._inclusive, self._ticks = inclusive, pipeline.ticks
        self._random, self._moves = np.random.default_rng(seed), cycle(_MOVES)
        self._words: dict[str, int] = {}
        self._runs = 0
        self._failures: list[str] = []
        self._real = {name: ticks.table for name, ticks in self._ticks.items()}
        self._base = base = self._run(self._real)
        for name in ignore:
            if name not in base.features:
                raise InputError(f"no column '{name}' to ignore. {suggestion(name, base.features)}")
        self._labels = [name for name in base.features if name in (*base.labels(), *ignore)]
        self._untested = dict.fromkeys(self._labels, "it is taken for a label, so may look ahead")
        self._columns = [name for name in base.features if name not in self._labels]
        self._assumed = list(_ALWAYS_ASSUMED)
        # The labels that are checked against their t1.
        self._ending = [n for n in self._labels if n in SETTLED_BY_T1 and n not in ignore]
        if base.t1 is None and self._ending:
            self._ending = []
            self._assumed.append("the labels end when you say, since no t1 of times does")
        if unclear := ", ".join(dict.fromkeys(pipeline.outside.unclear)):
            self._assumed.append(f"nothing made from these ticks is read through {unclear}")
        if not self._columns:
            raise InputError(f"the pipeline returned no feature, only {base.table.column_names}")
        self._clocks = points.clocks(self._ticks.values())
        self._stamps = np.unique(np.concatenate(self._clocks))
        self._limits = np.unique(base.limits[base.limits <= self._stamps[-1]])
        if len(self._limits) == 0 or base.limits.max() < self._stamps[0]:
            raise InputError(
                f"no t0 lies among the ticks, so there is no future to change: t0 starts at "
                f"{format_time(base.t0.min())}, and the ticks run from "
                f"{format_time(self._stamps[0])} to {format_time(self._stamps[-1])}"
            )
        self._noise = {name: base.rounding(name) * base.typical(name) for name in self._checked()}
        self._brittle: set[str] = set()
        self._responsive: set[str] = set()
        self._findings: dict[str, Finding] = {}
        self._lookback: dict[str, Duration | None] = {}
        self._from_t0: set[str] = set()
        self._tried: Counter[str] = Counter()
        self._compared: Counter[str] = Counter()

    def report(self) -> PipelineAudit:
        self._repeat()
        self._measure_noise()
        noise = {name: self._noise[name] for name in self._checked()}
        self._outside = outside_reads(self._pipeline, self._base, noise, self._on_odd_input)
        # Dropping ticks can reorder the earlier ties in an unstable sort or an as-of join. That
        # is no leak, so such runs start from ticks whose ties are all alike.
        self._even = {name: ticks.with_equal_ties() for name, ticks in self._ticks.items()}
        self._even_base = self._try(self._even)
        cutoffs = self._cutoffs()
        for cutoff in islice(cutoffs, self._share(0.19)):
            self._test("changed", cutoff)
        later = (c for c in islice(self._cutoffs(), self._budget) if c > self._stamps[0])
        for how, cutoff in zip(cycle(["cut", "thinned"]), islice(later, self._share(0.11))):
            self._test(how, cutoff)
        self._measure_lookback()
        self._explain_unmoved()
        # A join on <= is wrong even if none of these ticks happens to fall on a t0.
        for cutoff in islice(points.spread_out(self._limits, self._random), self._share(0.03)):
            self._test("advanced", cutoff)
        self._test_labels()
        for group in plants.GROUPS:
            self._plant(group)
        for starts, ends in points.combs(self._limits, self._random):
            if self._left() > (self._share(0.11) if self._findings else 2) and self._open():
                self._comb(starts, ends)
        for how in cycle(["changed", "thinned", "changed", "cut"]):
            if self._left() <= 1 or self._findings:
                break
            self._test(how, next(cutoffs))
        self._measure_reach()
        self._repeat()
        return self._conclusion()

    def _share(self, share: float) -> int:
        return round(share * self._budget)

    def _left(self) -> int:
        return self._budget - self._runs

    def _checked(self) -> list[str]:
        return [*self._columns, *self._ending]

    def _open(self) -> list[str]:
        return [name for name in self._columns if name not in self._findings]

    def _cutoffs(self) -> Iterator[int]:
        return points.cutoffs(self._base, self._limits, self._clocks, self._random)

    def _run(
        self, tables: dict[str, pa.Table], shift: int = 0, other_values: bool = False
    ) -> PipelineOutput:
        self._runs += 1
        self._progress(self._runs / self._budget)
        unit = next(iter(self._ticks.values())).unit
        output = self._pipeline.run(tables, other_values)
        return PipelineOutput(output, unit, self._inclusive, self._words, shift)

    def _try(self, tables: dict[str, pa.Table], shift: int = 0) -> PipelineOutput | None:
        """A sound pipeline may fail on too few ticks."""
        try:
            return self._run(tables, shift)
        except InputError as error:
            self._failures.append(str(error))
            return None

    def _repeat(self) -> None:
        again = Comparison(self._base, self._run(self._real))
        if len(again.lost) or len(again.gained):
            self._untested[ROWS] = _UNSTABLE
        for name in self._checked():
            if len(again.changed(name, self._noise[name])):
                self._untested[name] = _UNSTABLE
        self._columns = [name for name in self._columns if name not in self._untested]
        self._ending = [name for name in self._ending if self._untested[name] != _UNSTABLE]

    def _on_odd_input(
        self, tables: dict[str, pa.Table], shift: int = 0, other_values: bool = False
    ) -> PipelineOutput | None:
        """A run whose warnings, or whose failure, are no fault of the pipeline's."""
        with warnings.catch_warnings(action="ignore"), suppress(InputError):
            return self._run(tables, shift, other_values)
        return None

    def _measure_noise(self) -> None:
        """Cancellation can magnify rounding far beyond any fixed tolerance."""
        trial = self._try({name: t.with_other_rounding() for name, t in self._ticks.items()})
        if trial is None:
            return
        comparison = Comparison(self._base, trial)
        for name in self._checked():
            distances = comparison.distances(name)
            small = distances <= _LARGEST_NOISE * self._base.typical(name)
            if self._base.rounding(name) and not self._base.holds_times(name):
                self._noise[name] += 8 * distances[small].max(initial=0)
            if not small.all():
                self._brittle.add(name)

    def _probe(self, how: str, cutoff: int) -> Probe:
        return Probe(how, cutoff, next(self._moves), int(self._random.integers(2**62)))

    def _alter(self, probe: Probe, choose: Callable[[Array], Array]) -> Comparison | None:
        """Run on ticks in which those whose times `choose` picks are altered."""
        keeps_times = probe.how == "changed"
        base, tables = (self._base, self._real) if keeps_times else (self._even_base, self._even)
        altered = {}
        for number, (name, ticks) in enumerate(self._ticks.items()):
            table, chosen = tables[name], choose(ticks.times)
            if probe.how != "cut":
                table = ticks.changed(table, chosen, probe.move, probe.seed + number)
            if probe.how == "thinned":
                chosen = chosen & ticks.removable & self._thinning(probe, ticks.times)
            if probe.how == "advanced":
                table = ticks.advanced(table, probe.cutoff)
            drops = probe.how in ("cut", "thinned")
            altered[name] = table.filter(to_arrow(~chosen)) if drops else table
        if base is None:
            self._runs += 1
        trial = base and self._try(altered)
        return Comparison(base, trial) if base and trial else None

    def _thinning(self, probe: Probe, times: Array) -> Array:
        """Every tick within two rows of the cutoff, and a third of the others."""
        at = np.searchsorted(self._limits, probe.cutoff)
        start, end = self._limits.take([at - 2, at + 2], mode="clip")
        some = np.random.default_rng(probe.seed).random(len(times)) < 1 / 3
        # The tick just before the cutoff stays, since the row there may be sampled on it.
        return (some | ((times >= start) & (times <= end))) & (times != probe.cutoff - 1)

    def _test(self, how: str, cutoff: int) -> None:
        self._run_probe(self._probe(how, cutoff))

    def _run_probe(self, probe: Probe) -> None:
        how, read = probe.how, int(np.searchsorted(self._stamps, probe.cutoff))
        unread = read + 1 if how == "advanced" else len(self._stamps)
        for name, (limits, symbols) in self._offences(probe).items():
            first, known = limits.argmin(), self._findings.get(name)
            ahead = self._stamps[read] - limits[first]
            if (
                known is None
                or known.planted
                or (_PLAINNESS[how], ahead) > (_PLAINNESS[known.probe.how], self._ahead(known))
            ):
                row = int(limits[first]), int(symbols[first])
                self._findings[name] = Finding(probe, *row, read, unread, t1=self._base.t1_of(*row))

    def _test_labels(self) -> None:
        """Cut just after a t1, since a label may read only a little too far."""
        if self._base.t1 is None or not self._ending:
            return
        ends = np.unique(self._base.t1[self._base.t1 < self._stamps[-1]]) + 1
        places = points.label_ends(ends, self._stamps, self._random) if len(ends) else ()
        for cutoff in islice(places, self._share(0.04)):
            probe = replace(self._probe("changed", cutoff), move=0.05)
            # Up and down, since only one of them flips a sign.
            for move in (probe.move, -probe.move):
                if self._left() > 1:
                    self._run_probe(replace(probe, move=move))

    def _plant(self, group: plants.Group) -> None:
        if not self._open():
            return
        placed = plants.place(group.events, self._limits, self._stamps, self._random)

        def run(sequels: list[plants.Plant]) -> PipelineOutput | None:
            return self._on_odd_input(plants.planted(self._ticks, self._even, placed, sequels))

        has_room = bool(placed) and self._left() > 3
        base = run([]) if has_room else None
        if not (base and (trial := run(placed))):
            why = "the pipeline failed on them" if has_room else "there are too few rows to try"
            if placed and not has_room:
                why = f"trying them takes more than {option('runs', self._budget)}"
            self._assumed.append(f"{group.name} set off no leak ({why})")
            return
        noise = {name: self._noise[name] for name in self._open() if name in base.features}
        suspects = plants.Suspects(placed, Comparison(base, trial), noise)
        misses = max(1, self._share(group.share))
        while misses and self._left() > 1 and (plant := suspects.next()):
            known = len(self._findings)
            if trial := run([plant]):
                self._note_planted(plant, Comparison(base, trial))
            misses -= len(self._findings) == known

    def _note_planted(self, plant: plants.Plant, comparison: Comparison) -> None:
        probe = Probe("thinned" if plant.sequel.dropped else "changed", plant.cutoff, 0, 0)
        read = int(np.searchsorted(self._stamps, plant.cutoff))
        found = self._offenders(probe, comparison, partial(self._differing, comparison))
        if plant.sequel.dropped:  # A gap that goes on may end a session, and with it the rows.
            found.pop(ROWS, None)
        for name, (limits, symbols) in found.items():
            row = int(limits.min()), int(symbols[limits.argmin()])
            finding = Finding(
                probe, *row, read, read, planted=plant.event.name, t1=comparison.base.t1_of(*row)
            )
            self._findings.setdefault(name, finding)

    def _differing(self, comparison: Comparison, name: str) -> Array:
        # Altered ticks may give other columns, as with a pivot.
        is_there = name in comparison.base.features
        return differing(comparison, name, self._noise[name]) if is_there else comparison.rows[:0]

    def _ahead(self, finding: Finding) -> int:
        return int(self._stamps[finding.read]) - finding.limit

    def _offences(self, probe: Probe) -> dict[str, tuple[Array, Array]]:
        """The limits and symbols of the rows that changed though their past did not."""
        family = "changed" if probe.how == "changed" else "dropped"
        self._tried[family] += 1
        comparison = self._alter(probe, lambda times: times >= probe.cutoff)
        if comparison is None:
            return {}
        self._compared[family] += 1
        return self._offenders(probe, comparison, partial(self._changed, comparison))

    def _offenders(
        self, probe: Probe, comparison: Comparison, changed: Callable[[str], Array]
    ) -> dict[str, tuple[Array, Array]]:
        base, found = comparison.base, {}
        for name in self._columns:
            rows = comparison.not_trailing(name, changed(name))
            rows = rows[base.limits[rows] <= probe.cutoff]
            found[name] = base.limits[rows], base.symbols[rows]
        # Only values count here: a label may wait for a later tick to show that it has ended.
        for name in self._ending if probe.how == "changed" else ():
            if base.t1 is not None:
                rows = changed(name)
                rows = rows[base.latest_t1[rows] < probe.cutoff]
                found[name] = base.limits[rows], base.symbols[rows]
        # Where the ticks end, so do the rows, perhaps with an unfinished bar.
        if probe.how != "cut" and ROWS not in self._untested:
            trial, lost, gained = comparison.trial, comparison.lost, comparison.gained
            lost = lost[base.limits[lost] < trial.last_limit(base.symbols[lost])]
            limits = np.append(base.limits[lost], trial.limits[gained])
            # A tick may bring about a row at its own stamp.
            on_a_tick = probe.how == "advanced" or probe.cutoff in self._stamps
            early = limits <= probe.cutoff - (on_a_tick and not self._inclusive)
            found[ROWS] = limits[early], np.append(base.symbols[lost], trial.symbols[gained])[early]
        return {name: rows for name, rows in found.items() if len(rows[0])}

    def _changed(self, comparison: Comparison, name: str) -> Array:
        rows = comparison.changed(name, self._noise[name])
        if len(rows) and name in self._columns:
            self._responsive.add(name)
        return rows

    def _comb(self, starts: Array, ends: Array) -> None:
        """Screen many rows in one run. It changes their past too, so it can only point."""

        def in_teeth(times: Array) -> Array:
            return np.searchsorted(starts, times, "right") > np.searchsorted(ends, times, "right")

        probe = self._probe("changed", int(starts[0]))
        comparison = self._alter(probe, in_teeth)
        if comparison is None:
            return
        base, suspects = self._base, []
        for name in self._open():
            rows = self._changed(comparison, name)
            # A change that begins at a tooth did not linger from the tooth before.
            rows = rows[np.diff(base.groups[rows], prepend=-2) > 1]
            limits = np.intersect1d(base.limits[rows], starts[1:])
            quiet = limits - ends[np.searchsorted(starts, limits) - 1]
            lookback = self._lookback.get(name, 0)
            if len(limits) == 0 or lookback is None:
                continue
            # A leak can make a lookback seem longer, so a rare suspect is followed anyway.
            if quiet.max() >= lookback or len(limits) * 200 < len(starts):
                suspects.append((len(limits), int(limits[quiet.argmax()])))
        for cutoff in list(dict.fromkeys(cutoff for _, cutoff in sorted(suspects)))[:2]:
            if self._left() > 1:
                self._test("changed", cutoff)

    def _measure_lookback(self) -> None:
        lookbacks, probe = Lookbacks(self._base), self._probe("thinned", 0)
        first = points.lookback_places(self._limits, self._clocks, self._random)
        # The later places are chosen from what the first have shown.
        places = chain(
            islice(first, max(3, self._share(0.06))),
            islice(lookbacks.slowest_places(self._stamps), self._share(0.03)),
        )
        # Up and down in turn, since a rolling maximum forgets a fall at once.
        for place, move in zip(places, cycle([0.05, -0.05])):
            comparison = self._alter(
                replace(probe, cutoff=place, move=move), np.int64(place).__gt__
            )
            if comparison is None:
                continue
            for name in self._columns:
                if len(self._changed(comparison, name)):
                    lookbacks.observe(comparison, name, self._noise[name], place)
        self._lookback = lookbacks.lengths()

    def _explain_unmoved(self) -> None:
        """Find which of the columns that no change has moved are constant or made from t0."""
        unmoved = [name for name in self._columns if name not in self._responsive]
        # If nothing moved, the pipeline may not be reading these ticks at all.
        if self._responsive:
            self._from_t0 = {name for name in unmoved if calendar.is_constant(self._base, name)}
        if self._from_t0.union(self._outside).issuperset(unmoved):
            return
        start = int(self._limits[len(self._limits) // 7])
        moved = {name: calendar.in_another_year(t, start) for name, t in self._ticks.items()}
        if trial := self._try(moved, calendar.SHIFT):
            comparison = Comparison(self._base, trial)
            for name in unmoved:
                if calendar.follows_the_calendar(comparison, name, self._noise[name]):
                    self._from_t0.add(name)

    def _measure_reach(self) -> None:
        """Move each leak's cutoff later, until its row stops changing."""
        findings = self._findings
        while unsettled := [name for name, f in findings.items() if f.unread - f.read > 1]:
            for name in unsettled:
                if self._left() <= 1:
                    return
                finding = findings[name]
                at = min(finding.read + finding.stride, (finding.read + finding.unread) // 2)
                if finding.limit == self._limits[0] and finding.stride == 1:
                    at = finding.unread - 1  # as a statistic of the whole sample does
                finding.stride *= 4
                if finding.unread - finding.read > 1:
                    self._narrow(replace(finding.probe, cutoff=int(self._stamps[at])), at)

    def _narrow(self, probe: Probe, at: int) -> None:
        failures, offences = len(self._failures), self._offences(probe)
        for name, finding in self._findings.items():
            if finding.read < at < finding.unread and len(self._failures) == failures:
                limits, symbols = offences.get(name, (np.empty(0), np.empty(0)))
                if ((limits == finding.limit) & (symbols == finding.symbol)).any():
                    finding.read = at
                elif (probe.how, probe.seed) == (finding.probe.how, finding.probe.seed):
                    finding.unread = at

    def _conclusion(self) -> PipelineAudit:
        untested, leaks = self._untested, {}
        symbols = list(self._words) if "symbol" in self._base.table.column_names else []
        starved = any(self._compared[family] * 2 < n for family, n in self._tried.items())
        for name in [*self._checked(), *([] if ROWS in untested else [ROWS])]:
            finding = self._findings.get(name)
            if finding and name in self._brittle and finding.probe.how != "changed":
                untested[name] = (
                    "it changed with the timing of later ticks, but rounding alone also flips it. "
                    "Round its inputs before comparing them"
                )
            elif finding:
                real = finding.probe.how != "advanced"
                leaks[name] = Leak(
                    t0=finding.limit - self._inclusive,
                    symbol=symbols[finding.symbol] if symbols and finding.symbol >= 0 else None,
                    reads=int(self._stamps[finding.read]) if real else finding.probe.cutoff,
                    exact=finding.unread - finding.read == 1,
                    to_the_end=real and finding.read == len(self._stamps) - 1,
                    how=finding.probe.how,
                    planted=finding.planted,
                    t1=finding.t1 if name in self._ending else None,
                )
                untested.pop(name, None)
            elif name != ROWS and starved:
                untested[name] = f"most runs on altered ticks failed: {self._failures[0]}"
            elif name in self._outside:
                untested[name] = self._outside[name]
            elif name in self._ending:
                untested[name] = "it is a label, so may look ahead. No leak found past its t1"
            elif name != ROWS and name not in self._responsive | self._from_t0:
                empty = np.isnan(self._base.values(name)).all()
                untested[name] = "it has no values" if empty else _FROM_ELSEWHERE
        passed = [name for name in self._columns if name not in leaks and name not in untested]
        unmoved = [name for name in passed if name not in self._responsive]
        lookback = self._lookback | dict.fromkeys(unmoved, Duration("0s"))
        return PipelineAudit(
            leaks=leaks,
            passed=passed,
            untested=untested,
            labels=[name for name in self._labels if name not in leaks],
            unmoved=unmoved,
            lookback={name: length for name, length in lookback.items() if name not in untested},
            runs=self._runs,
            failures=self._failures,
            output=self._base.table,
            assumptions=self._assumed,
        )
