"""What `sg.evaluate` returns."""

import os
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, Array, make_table, to_arrow
from streamguard.core.files import replace_durably
from streamguard.evaluation import findings_text
from streamguard.evaluation.dataset import Dataset
from streamguard.evaluation.findings import Decision, Findings, Pricing, Verdict
from streamguard.evaluation.findings_text import summary
from streamguard.evaluation.trading import RoundTrips
from streamguard.validation.splitters import Splitter
from streamguard.views.report import render, report_path


@dataclass(frozen=True)
class Exhibits:
    """What is too large for JSON."""

    splitters: dict[str, Splitter]
    curves: dict[str, list[Array]]  # the cumulative net P&L of each scheme's paths
    uniqueness: Array
    data: Dataset
    tested: Array  # this and the rest are of walk-forward
    score: Array
    trades: dict[Pricing, RoundTrips]  # the main pricing first


@dataclass(frozen=True, repr=False)
class Evaluation:
    findings: Findings
    decision: Decision
    exhibits: Exhibits

    @property
    def verdict(self) -> Verdict:
        return self.decision.verdict

    @property
    def reasons(self) -> list[str]:
        return self.decision.reasons

    @property
    def conditions(self) -> list[str]:
        """What would change the verdict."""
        return self.decision.conditions

    @property
    def assumptions(self) -> list[str]:
        """What the verdict takes on trust."""
        return self.decision.assumptions

    @property
    def predictions(self) -> pa.Table:
        """Each walk-forward test row, with the position opened on it (or 0) and what that made."""
        data, by_pricing = self.exhibits.data, self.exhibits.trades
        trades = next(iter(by_pricing.values()))

        def by_row(values: Array) -> pa.Array:
            column = np.zeros(len(data), values.dtype)
            column[trades.rows] = values
            return to_arrow(column)

        columns = {
            "t0": to_arrow(data.wall_time, TIME),
            "symbol": pa.array(data.symbol_names).take(to_arrow(data.symbol)),
            "censored": to_arrow(data.censored | data.ended),
            "ret": to_arrow(data.ret),
            "score": to_arrow(self.exhibits.score),
            "side": by_row(trades.side),
            "cost_bps": by_row(trades.cost),
            "net_bps": by_row(trades.net),
        }
        if len(by_pricing) > 1:
            columns |= {f"{name}_net_bps": by_row(own.net) for name, own in by_pricing.items()}
        return make_table(columns).take(to_arrow(self.exhibits.tested))

    def to_dict(self) -> dict[str, Any]:
        """What `streamguard evaluate --json` prints."""
        return {**msgspec.to_builtins(self.decision), **msgspec.to_builtins(self.findings)}

    def to_html(self) -> str:
        return render(
            found=self.findings, decision=self.decision, exhibits=self.exhibits, words=findings_text
        )

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that needs no network and runs no script."""
        replace_durably(report_path(path), self.to_html().encode())

    def __repr__(self) -> str:
        return summary(self.findings, self.decision)
