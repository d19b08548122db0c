"""The predictions of every scheme, scored, traded and judged."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from streamguard.core.arrow import Array
from streamguard.evaluation import statistics, trials
from streamguard.evaluation.auc import auc, resampled_auc
from streamguard.evaluation.block_bootstrap import Blocks
from streamguard.evaluation.costs import Costs
from streamguard.evaluation.evaluation import Evaluation, Exhibits
from streamguard.evaluation.findings import (
    Edge,
    Estimate,
    Findings,
    Proof,
    SchemeScore,
    SelectionBias,
)
from streamguard.evaluation.fits import Job, Prediction
from streamguard.evaluation.plausibility import table_checks
from streamguard.evaluation.schemes import TITLES, Scheme
from streamguard.evaluation.trading import trade
from streamguard.evaluation.verdict import decide
from streamguard.validation.bagging import last_step
from streamguard.validation.weights import uniqueness

_CURVE_POINTS = 257


class Study:
    def __init__(
        self,
        job: Job,
        costs: Costs,
        schemes: dict[str, Scheme],
        predictions: list[Prediction],
        proofs: dict[str, Proof],
    ) -> None:
        self.job, self.data, self.costs = job, job.data, costs
        self.schemes, self.proofs = schemes, proofs
        remaining = iter(predictions)
        self.predictions = {n: list(islice(remaining, len(s.fits))) for n, s in schemes.items()}
        self.trades = {
            name: [trade(self.data, costs, path) for path in self._paths(name, "side")]
            for name in schemes
        }
        self.tested, self.forward = schemes["walk_forward"].tested, self.trades["walk_forward"][0]
        self.blocks = Blocks(self.data.t0[self.tested], self.data.ends[self.tested], job.seed)

    def _paths(self, name: str, part: str) -> Array:
        return self.schemes[name].paths([getattr(each, part) for each in self.predictions[name]])

    def conclude(
        self,
        variant: dict[str, Any],
        log: Path | None,
        other_trials: int,
        size: float | None,
        margin: float,
        min_days: int,
    ) -> Evaluation:
        data, labelled = self.data, self.data.labelled
        unique = np.zeros(len(data))
        unique[labelled] = uniqueness(
            data.t0[labelled], data.t1[labelled], symbol=data.symbol[labelled]
        )
        sample = statistics.sample(data, unique, self.tested, self.blocks)
        edge = statistics.edge(
            data, self.forward, self.tested[0], self.blocks, sample.test_days, size
        )
        scores = {name: self._score(name, edge) for name in self.schemes}
        purged, shuffled = self._importance("purged"), self._importance("shuffled")
        findings = Findings(
            source=data.name,
            model=type(last_step(self.job.estimator)).__name__,
            cost_basis=self.costs.basis,
            sample=sample,
            schemes=scores,
            leakage_gap=scores["shuffled"].auc.value - scores["walk_forward"].auc.value,
            edge=edge,
            daily=statistics.daily(data, self.forward, self.tested),
            selection=self._selection(variant, log, other_trials, sample.test_days),
            features=statistics.features(self.proofs, purged, shuffled),
            rank_agreement=statistics.rank_agreement(purged),
            notes=data.notes + self._cost_notes(edge, size),
        )
        times = _spread_over(data.wall_time)
        exhibits = Exhibits(
            splitters={n: s.splitter for n, s in self.schemes.items() if s.splitter is not None},
            curves={
                name: [path.cumulative(data.wall_time, times) for path in paths]
                for name, paths in self.trades.items()
            },
            uniqueness=unique[labelled],
            data=data,
            tested=self.tested,
            score=self._paths("walk_forward", "score")[0],
            trades=self.forward,
        )
        plausible = [] if data.spec_sha256 else list(table_checks(data, scores["walk_forward"].auc))
        return Evaluation(findings, decide(findings, margin, min_days, plausible), exhibits)

    def _score(self, name: str, edge: Edge | None) -> SchemeScore:
        scheme, paths = self.schemes[name], self._paths(name, "score")
        tested = scheme.tested
        has_label = self.data.labelled[tested]
        rows, label = tested[has_label], self.data.label[tested[has_label]]
        nets = [float(path.net.mean()) if len(path.rows) else None for path in self.trades[name]]
        if name == "walk_forward":
            block = self.blocks.of_row[has_label]
            values = resampled_auc(paths[0, rows], label, block, self.blocks.copies)
            score = self.blocks.interval(values, len(np.unique(block)))
            aucs, net = [score.value], edge.net_bps if edge else None
        else:
            aucs, traded = [auc(p[rows], label) for p in paths], [n for n in nets if n is not None]
            score = Estimate(float(np.mean(aucs)), None, None)
            net = Estimate(float(np.mean(traded)), None, None) if traded else None
        valid = name != "shuffled"
        return SchemeScore(TITLES[name], valid, len(scheme.fits), score, net, aucs, nets)

    def _importance(self, name: str) -> Array:
        by_fold = [each.importance for each in self.predictions.get(name, [])]
        return np.array(by_fold).reshape(-1, len(self.data.feature_names))

    def _selection(
        self, variant: dict[str, Any], log: Path | None, other_trials: int, days: int
    ) -> SelectionBias:
        times = _spread_over(self.data.wall_time[self.tested])
        curve = self.forward.cumulative(self.data.wall_time, times)
        trial, logged = trials.Trial(variant, times.tolist(), curve.tolist()), False
        if log is not None:
            try:
                trials.record(log, trial)
                logged = True
            except OSError as error:
                self.data.notes.append(
                    f"This trial could not be logged in {log} ({error.strerror}), so later ones "
                    "will not count it."
                )
        earlier = [] if log is None else trials.others(log, trial)
        by_block = self.blocks.sums(self.forward.rows - self.tested[0], self.forward.net)
        count = 1 + len(earlier) + other_trials
        return statistics.chance(
            by_block, days, count, logged, trials.common_returns(trial, earlier)
        )

    def _cost_notes(self, edge: Edge | None, size: float | None) -> list[str]:
        notes = []
        if edge and size is not None and edge.capacity is None:
            notes.append("The data has no quoted sizes, so the trade size was not checked.")
        if edge and (quotes := self.data.quotes) is not None:
            spreads = (quotes.entry_spread_bps + quotes.exit_spread_bps)[self.forward.rows] / 2
            if (quoted := np.nan_to_num(spreads, posinf=0).mean()) > edge.cost_bps * 1.001:
                notes.append(
                    f"The stated cost is below the quoted spread of {quoted:.2f} bps. That takes "
                    "passive fills, which nothing here tests."
                )
        return notes


def _spread_over(times: Array) -> Array:
    """Times that cut these sorted ones into even runs. The last is after them all."""
    at = np.linspace(0, len(times), _CURVE_POINTS)[:-1].astype(np.int64)
    return np.append(np.unique(times[at]), times[-1] + 1)
