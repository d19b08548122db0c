"""The predictions of every scheme, scored, traded and judged."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from streamguard.core.arrow import Array
from streamguard.evaluation import statistics, trials
from streamguard.evaluation.assumptions import assumptions
from streamguard.evaluation.auc import auc, resampled_auc
from streamguard.evaluation.block_bootstrap import Blocks
from streamguard.evaluation.costs import Costs
from streamguard.evaluation.evaluation import Evaluation, Exhibits
from streamguard.evaluation.fills import Prices
from streamguard.evaluation.findings import (
    Edge,
    Estimate,
    Findings,
    Pricing,
    Proof,
    Provenance,
    SchemeScore,
    SelectionBias,
    Signals,
)
from streamguard.evaluation.fits import Job, Prediction
from streamguard.evaluation.plausibility import return_checks
from streamguard.evaluation.profit import Profit
from streamguard.evaluation.schemes import TITLES, Scheme
from streamguard.evaluation.trading import priced, trade
from streamguard.evaluation.verdict import decide
from streamguard.spec.spec import Spec
from streamguard.validation.bagging import last_step
from streamguard.validation.weights import uniqueness

_CURVE_POINTS = 257


@dataclass(frozen=True)
class Terms:
    """How positions are priced, and what the verdict asks of them."""

    prices: Prices
    costs: Costs
    pricings: dict[Pricing, bool]  # whether each counts. The first does, and gives the figures.
    latency: str | None
    size: float | None
    margin: float
    min_days: int


class Study:
    def __init__(
        self,
        job: Job,
        terms: Terms,
        schemes: dict[str, Scheme],
        predictions: list[Prediction],
        proofs: dict[str, Proof],
    ) -> None:
        self.job, self.data, self.terms = job, job.data, terms
        self.schemes, self.proofs = schemes, proofs
        remaining = iter(predictions)
        self.predictions = {n: list(islice(remaining, len(s.fits))) for n, s in schemes.items()}
        self.pricing, fills, costs = next(iter(terms.pricings)), terms.prices.fills, terms.costs
        self.trades = {
            name: [
                trade(self.data, self._fillable(side), fills[self.pricing], costs)
                for side in self._paths(name, "side")
            ]
            for name in schemes
        }
        self.tested, self.forward = schemes["walk_forward"].tested, self.trades["walk_forward"][0]
        self.blocks = Blocks(self.data.t0[self.tested], self.data.ends[self.tested], job.seed)
        rows, side = self.forward.rows, self.forward.side
        by_pricing = {p: priced(rows, side, fills[p], costs) for p in terms.pricings}
        self.profit = Profit(self.data, terms.prices, costs, by_pricing, self.tested, self.blocks)

    def _paths(self, name: str, part: str) -> Array:
        return self.schemes[name].paths([getattr(each, part) for each in self.predictions[name]])

    def _fillable(self, side: Array) -> Array:
        """An order that never finds a size opens no position."""
        prices = self.terms.prices
        return np.asarray(side * (np.where(side > 0, prices.ask_size, prices.bid_size) != 0))

    def _signals(self) -> Signals:
        prices, side = self.terms.prices, self._paths("walk_forward", "side")[0]
        met_no_size = (side != 0) & prices.met_no_size | (side != self._fillable(side))
        return Signals(
            admitted=int(np.count_nonzero(side[self.tested])),
            covering=sum(int(each.covers.sum()) for each in self.predictions["walk_forward"]),
            met_no_size=int(met_no_size[self.tested].sum()),
            min_trade_share=self.job.min_trade_share,
        )

    def conclude(
        self,
        variant: dict[str, Any],
        logs: trials.TrialLogs,
        provenance: Provenance,
        spec: Spec | None,
    ) -> Evaluation:
        data, labelled, terms, profit = self.data, self.data.labelled, self.terms, self.profit
        unique = np.zeros(len(data))
        unique[labelled] = uniqueness(
            data.t0[labelled], data.t1[labelled], symbol=data.symbol[labelled]
        )
        sample = statistics.sample(data, unique, self.tested, self.blocks)
        edge, *others = (profit.edge(*each, terms.size) for each in terms.pricings.items())
        if edge and terms.size is not None and edge.capacity is None:
            data.notes.append("The data has no quoted sizes, so the trade size was not checked.")
        scores = {name: self._score(name, edge) for name in self.schemes}
        purged, shuffled = self._importance("purged"), self._importance("shuffled")
        daily = profit.daily(self.pricing)
        findings = Findings(
            source=data.name,
            model=type(last_step(self.job.estimator)).__name__,
            cost_basis=terms.costs.basis,
            sample=sample,
            schemes=scores,
            leakage_gap=scores["shuffled"].auc.value - scores["walk_forward"].auc.value,
            edge=edge,
            other_edge=others[0] if others else None,
            signals=self._signals(),
            unused_quotes=terms.prices.unused_quotes,
            latency=terms.latency,
            by_latency=profit.by_latency(),
            by_symbol=profit.by_symbol(),
            by_hour=profit.by_hour(),
            daily=daily,
            selection=self._selection(variant, logs, None if daily is None else len(daily.days)),
            features=statistics.features(self.proofs, purged, shuffled),
            rank_agreement=statistics.rank_agreement(purged),
            notes=data.notes,
            provenance=provenance,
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
            trades=profit.trades,
        )
        plausible = list(return_checks(data, scores["walk_forward"].auc))
        trusted = assumptions(findings, spec, terms.costs.stated_bps, data)
        decision = decide(findings, terms.margin, terms.min_days, plausible, trusted)
        return Evaluation(findings, decision, exhibits)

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
        self, variant: dict[str, Any], logs: trials.TrialLogs, days: int | None
    ) -> SelectionBias:
        times = _spread_over(self.data.wall_time[self.tested])
        curve = self.forward.cumulative(self.data.wall_time, times)
        trial, logged = trials.Trial(variant, times.tolist(), curve.tolist()), False
        for log in logs.written:
            try:
                trials.record(log, trial)
                logged = True
            except OSError as error:
                self.data.notes.append(
                    f"This trial could not be logged in {log} ({error.strerror}), so later ones "
                    "may not count it."
                )
        every_log = logs.written + logs.also_read
        if logged:
            with suppress(OSError):  # They are counted below all the same.
                trials.gather(every_log[0], every_log[1:])
        earlier = trials.others(every_log, trial)
        count, rivals = 1 + len(earlier) + logs.other_trials, trials.common_returns(trial, earlier)
        by_block = [
            self.blocks.sums(own.rows - self.tested[0], own.net)
            for own in self.profit.trades.values()
        ]
        return statistics.chance(by_block, days, count, logged, rivals)


def _spread_over(times: Array) -> Array:
    """Times that cut these sorted ones into even runs. The last is after them all."""
    at = np.linspace(0, len(times), _CURVE_POINTS)[:-1].astype(np.int64)
    return np.append(np.unique(times[at]), times[-1] + 1)
