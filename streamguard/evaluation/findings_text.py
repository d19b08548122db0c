"""The findings in words, for the terminal and the report alike."""

import textwrap

from streamguard.evaluation.dataset import listed
from streamguard.evaluation.findings import Decision, Findings, Subtotal

Facts = dict[str, str]
SCHEME_HEADER = ("Scheme", "AUC", "Net edge, bps")
PRICINGS = {"standing": "Standing prices", "next": "Next updates", "table": "The table's returns"}
WHERE = {"standing": " at the standing prices", "next": " at the next updates", "table": ""}
_MOST_SYMBOLS = 40


def optional(value: float | None, style: str, otherwise: str = "not known") -> str:
    return otherwise if value is None else format(value, style)


def scheme_rows(found: Findings) -> list[tuple[str, ...]]:
    def over_paths(values: list[float], style: str) -> str:
        return f" (paths {min(values):{style}} to {max(values):{style}})" if len(values) > 1 else ""

    rows: list[tuple[str, ...]] = []
    for score in found.schemes.values():
        nets = over_paths([net for net in score.path_net_bps if net is not None], "+.2f")
        net = "no trades" if score.net_bps is None else score.net_bps.text("+.2f") + nets
        auc = score.auc.text(".3f") + over_paths(score.path_auc, ".3f")
        rows.append((score.title, auc, net))
    return rows


def data_facts(found: Findings) -> Facts:
    sample = found.sample
    facts = {
        "Rows": f"{sample.rows:,}, of which {sample.flat_share:.0%} are flat",
        "Effective sample size": f"{sample.effective_sample_size:,.0f}, or 1 in "
        f"{sample.rows / sample.effective_sample_size:,.1f}; less if symbols move together",
        "Rows with no label": f"{sample.censored_rows:,} censored by gaps, and "
        f"{sample.ended_rows:,} in symbols that ended; all can be traded",
        "Symbols": f"{sample.symbols:,}",
        "Period": f"{sample.start} to {sample.end}",
        "Embargo": sample.embargo,
    }
    if sample.lags:
        facts["Autocorrelation of returns"] = (
            f"{sample.autocorrelation[0]:.2f} at lag {sample.lags[0]}, "
            f"{sample.autocorrelation[-1]:.2f} at lag {sample.lags[-1]}"
        )
    return facts


def cost_facts(found: Findings) -> Facts:
    if (edge := found.edge) is None:
        return {"Round trips": "none", "Cost": found.cost_basis}
    per_day = "" if found.daily is None else f", or {edge.round_trips_per_day:,.1f} a day"
    facts = {
        "Gross edge": f"{edge.gross_bps.text('+.2f')} bps a round trip{WHERE[edge.pricing]}",
        "Cost": f"{edge.cost_bps:.2f} bps: {found.cost_basis}",
        "Net edge": f"{edge.net_bps.text('+.2f')} bps a round trip{WHERE[edge.pricing]}",
    }
    if other := found.other_edge:
        facts["Net edge, priced again"] = (
            f"{other.net_bps.text('+.2f')} bps a round trip{WHERE[other.pricing]}"
            f"{'' if other.counts else ', which does not count'}"
        )
        facts["Latency"] = str(found.latency)
    facts["Break-even cost"] = f"{edge.break_even_cost_bps:.2f} bps a round trip"
    facts["Round trips"] = f"{edge.round_trips:,}{per_day}"
    if daily := found.daily:
        facts["Daily P&L"] = (
            f"mean {daily.mean:+,.0f}, deviation {daily.deviation:,.0f}, worst "
            f"{daily.worst:+,.0f}, median {daily.median:+,.0f}, best {daily.best:+,.0f} bps of one "
            "position"
        )
        facts["Losing days"] = (
            f"{daily.losing_share:.0%} of {len(daily.days):,}; deepest drawdown "
            f"{daily.max_drawdown:,.0f} bps"
        )
    if edge.in_ended_symbols:
        facts["In symbols that ended"] = (
            f"{edge.in_ended_symbols:,} of the round trips, which net "
            f"{edge.in_ended_symbols_net_bps:+,.0f} bps in all"
        )
    if edge.caught_by_gaps:
        facts["Censored by gaps"] = (
            f"{edge.caught_by_gaps:,} of the round trips, which net "
            f"{edge.caught_by_gaps_net_bps:+,.0f} bps in all"
        )
    if capacity := edge.capacity:
        facts["Quoted size at entry"] = (
            f"median {capacity.median_quoted_size:,g}; {capacity.size_that_fits:,g} or more on "
            "nine entries in ten"
        )
        if capacity.trade_size is not None:
            facts["Trade size"] = (
                f"{capacity.trade_size:,g}, over the quote on "
                f"{capacity.share_over_quote:.0%} of entries"
            )
    return facts


def selection_facts(found: Findings) -> Facts:
    chosen = found.selection
    never = "not known" if chosen.sharpe is None or found.daily is None else "none would do"
    alone = "needs 2 logged variants" if chosen.pbo_variants < 2 else "not known"
    return {
        "Trials": f"{chosen.trials:,}" + ("" if chosen.trials_logged else " (not logged)"),
        "Probabilistic Sharpe ratio": optional(chosen.probabilistic_sharpe, ".3f"),
        "Deflated Sharpe ratio": optional(chosen.deflated_sharpe, ".3f"),
        "Minimum track record, days": optional(chosen.minimum_track_record_days, ",.1f", never),
        "Backtest overfitting (PBO)": optional(chosen.pbo, ".2f", alone),
    }


def stability_facts(found: Findings) -> Facts:
    leading = [
        f.name for f in found.features if (f.importance or 0) > 0 and not f.only_under_shuffling
    ]
    artefacts = [f.name for f in found.features if f.only_under_shuffling]
    return {
        "Most important": listed(leading[:3]) or "none",
        "Rank agreement of folds": optional(found.rank_agreement, ".2f"),
        "Matter only when shuffled": listed(artefacts) or "none",
    }


def pricing_rows(found: Findings) -> list[tuple[str, ...]]:
    """With a header."""
    header = ("Pricing", "Gross, bps", "Cost", "Net", "Net without the best 1%", "Counts")
    rows = [
        (
            PRICINGS[edge.pricing],
            edge.gross_bps.text("+.2f"),
            f"{edge.cost_bps:.2f}",
            edge.net_bps.text("+.2f"),
            edge.trimmed_net_bps.text("+.2f"),
            "yes" if edge.counts else "no",
        )
        for edge in (found.edge, found.other_edge)
        if edge is not None
    ]
    return [header, *rows]


def subtotal_rows(title: str, parts: list[Subtotal]) -> list[tuple[str, ...]]:
    """With a header. Of a long list, only the two ends."""
    header = (title, "Round trips", *(f"{PRICINGS[p]}: net, bps" for p in parts[0].net_bps))
    rows = [
        (part.name or "all", f"{part.round_trips:,}", *(f"{n:+.2f}" for n in part.net_bps.values()))
        for part in parts
    ]
    if (more := len(rows) - _MOST_SYMBOLS) > 1:
        rows[_MOST_SYMBOLS // 2 : -_MOST_SYMBOLS // 2] = [
            (f"and {more:,} more", *[""] * len(header[1:]))
        ]
    return [header, *rows]


def provenance_facts(found: Findings) -> Facts:
    record = found.provenance
    facts = {
        "Estimator": record.estimator,
        "All its settings": ", ".join(f"{k}={v}" for k, v in record.estimator_settings.items()),
        "Seed": record.seed,
        "Hash of the table's values": record.table_sha256,
        "Store": record.store,
        "Snapshot": record.snapshot,
        "Hash of the snapshot": record.snapshot_sha256,
        "Hash of the spec": record.spec_sha256,
        "Versions": ", ".join(f"{name} {number}" for name, number in record.versions.items()),
    }
    return {name: str(value) for name, value in facts.items() if value is not None}


def leakage_gap(found: Findings) -> str:
    rows = [SCHEME_HEADER, *scheme_rows(found)]
    scores = "\n".join(f"{title:<27} {auc:<30} {net}" for title, auc, net in rows)
    return f"{scores}\n\nLeakage gap: {found.leakage_gap:+.3f} of AUC. Brackets are 95% intervals."


def summary(found: Findings, decision: Decision) -> str:
    def bullets(title: str, lines: list[str]) -> str:
        wrapped = [
            textwrap.fill(s, 100, initial_indent="  - ", subsequent_indent="    ") for s in lines
        ]
        return "\n".join([title, *wrapped]) if lines else ""

    parts = [
        f"Verdict: {decision.verdict.upper()}. {decision.headline}",
        bullets("Why:", decision.reasons),
        bullets("What would change it:", decision.conditions),
        bullets("Taken on trust:", decision.assumptions),
        leakage_gap(found),
        *(
            "\n".join(f"{name:<27} {value}" for name, value in facts(found).items())
            for facts in (data_facts, cost_facts, selection_facts, stability_facts)
        ),
        bullets("Notes:", found.notes),
        f"To repeat it: {found.provenance.command}",
    ]
    return "\n\n".join(filter(None, parts))
