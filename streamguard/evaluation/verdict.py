"""The rules that turn findings into deploy, fix or shelve. They read walk-forward figures."""

from collections.abc import Iterator, Sequence

from streamguard.core.errors import option
from streamguard.evaluation.block_bootstrap import FEWEST_BLOCKS, HORIZONS_IN_A_BLOCK
from streamguard.evaluation.dataset import listed
from streamguard.evaluation.feature_proof import CHOSEN_ROWS
from streamguard.evaluation.findings import Check, Decision, Edge, Findings, Verdict

FEWEST_INDEPENDENT_LABELS = 200
FEWEST_ROUND_TRIPS = 100
CONFIDENCE = 0.95
MOST_PBO, MOST_CHANCE_OF_LOSS = 0.5, 0.1
MOST_OVER_QUOTE = 0.1
MOST_DROPPED = 0.01


def decide(
    found: Findings, margin: float, min_days: int, plausible: Sequence[Check] = ()
) -> Decision:
    edge, auc = found.edge, found.schemes["walk_forward"].auc
    enough, proof, skill = _enough_data(found), _proof(found), _skill(found)
    money = list(_money(edge, margin))
    checks = [*plausible, enough, proof, skill, *money, *_robustness(found, min_days)]
    failed = [check for check in checks if not check.passed]
    verdict: Verdict
    if any(feature.proof.status == "leaks" for feature in found.features):
        verdict, headline, grounds = "fix", "A feature reads the future.", [proof]
    elif not all(check.passed for check in plausible):
        verdict, headline, grounds = "fix", "The table's returns look wrong.", list(plausible)
    elif not enough.passed:
        verdict, headline, grounds = "fix", "There is too little data to judge.", [enough, proof]
    elif not skill.passed:
        verdict, headline = "shelve", "It shows no skill on data that it has not seen."
        grounds = [skill, money[0], *(money[2:3] if money[0].passed else [])]
    elif not proof.passed:
        verdict, headline = "fix", "It looks promising, but so would a leak."
        grounds = failed
    elif edge is not None and edge.net_bps.is_below(0):
        verdict, headline = "shelve", "It predicts, but by less than trading costs."
        grounds = money[:2]
    elif failed:
        verdict, headline, grounds = "fix", "It shows skill, but not yet a safe profit.", failed
    else:
        assert edge is not None
        reasons = [check.finding for check in (*money[:2], skill, proof)]
        headline = "It earns more than it costs, on data that it has not seen."
        return Decision("deploy", headline, reasons, _while_deployed(edge, margin), checks)
    grounds = [check for check in grounds if not check.passed]
    reasons = [check.finding for check in grounds]
    shuffled = found.schemes["shuffled"].auc.value
    if auc.is_below(shuffled):
        reasons.append(
            f"Shuffled k-fold's AUC of {shuffled:.3f} is no evidence: it trains on rows whose "
            f"labels overlap the test rows. Walking forward gives {auc.value:.3f}."
        )
    return Decision(verdict, headline, reasons, [check.remedy for check in grounds], checks)


def _enough_data(found: Findings) -> Check:
    blocks, labels = found.sample.blocks, found.sample.test_effective_sample_size
    passed = blocks >= FEWEST_BLOCKS and labels >= FEWEST_INDEPENDENT_LABELS
    factor = max(FEWEST_BLOCKS / blocks, FEWEST_INDEPENDENT_LABELS / max(labels, 1), 1.1)
    return Check(
        f"At least {FEWEST_INDEPENDENT_LABELS} independent test labels, in {FEWEST_BLOCKS} blocks "
        f"of {HORIZONS_IN_A_BLOCK} horizons",
        passed,
        f"{'' if passed else 'Too little data. '}The {found.sample.test_rows:,} test rows are "
        f"worth {labels:,.0f} independent labels; blocks of time: {blocks}.",
        f"Collect at least {factor:.1f} times as long a history.",
    )


def _proof(found: Findings) -> Check:
    rule = "Every feature comes from a store or passed an audit"
    if leaks := [f for f in found.features if f.proof.status == "leaks"]:
        finding = " ".join(f"{f.name!r} leaks: {f.proof.detail.rstrip('.')}." for f in leaks)
        remedy = (
            f"Remove or repair {listed([f.name for f in leaks])}, then audit and evaluate again."
        )
        if all(f.proof.detail.startswith(CHOSEN_ROWS) for f in leaks):
            finding = f"{leaks[0].proof.detail.rstrip('.').capitalize()}."
            remedy = "Choose rows only by what was known at t0, then audit and evaluate again."
        return Check(rule, False, f"{finding} Every score here is void.", remedy)
    unproven = [f for f in found.features if f.proof.status == "unproven"]
    by_cause: dict[str, list[str]] = {}
    for feature in unproven:
        by_cause.setdefault(feature.proof.detail, []).append(feature.name)
    parts = [f"Unproven: {listed(names)} ({cause})." for cause, names in by_cause.items()]
    if unproven and (unproven[0].importance or 0) >= 0.0005:
        parts.append(
            f"Check {unproven[0].name!r} first: the score leans on it most, by "
            f"{unproven[0].importance:.3f} of AUC."
        )
    return Check(
        rule,
        not unproven,
        " ".join(parts) or "Every feature is proven to read only the past.",
        "Compute the unproven features in a store, or audit their pipeline and give "
        f"{option('audit', flag='--pipeline with --ticks')}. A small leak scores just like a real "
        "edge.",
    )


def _skill(found: Findings) -> Check:
    auc = found.schemes["walk_forward"].auc
    # An edge in a few rare rows can pay without moving the AUC.
    edge = found.edge
    pays = edge is not None and edge.net_bps.is_above(0) and edge.beyond_drift_bps.is_above(0)
    passed = auc.is_above(0.5) or pays
    return Check(
        "The interval of the AUC is above 0.5, or those of the net edge and "
        "the edge beyond drift above 0",
        passed,
        f"The walk-forward AUC is {auc.text('.3f')}"
        f"{'' if auc.is_above(0.5) else ', which is not shown to beat a coin'}.",
        "New features, or more data, that lift the whole walk-forward interval above 0.5.",
    )


def _money(edge: Edge | None, margin: float) -> Iterator[Check]:
    rule = "The interval of the net edge is above 0"
    if edge is None:
        yield Check(rule, False, "The model never took a position.", "A model whose scores vary.")
        return
    net, gross = edge.net_bps, edge.gross_bps.value
    if net.value > 0 and net.low is not None:
        factor = max(1.1, ((net.value - net.low) / net.value) ** 2)
        remedy = f"If the net edge holds, about {factor:,.1f} times the data would show it."
    elif net.value > 0:
        remedy = f"Round trips in at least {FEWEST_BLOCKS} blocks of time, which an interval needs."
    else:
        remedy = f"A gross edge above the cost of {edge.cost_bps:.2f} bps a round trip."
    yield Check(
        rule,
        net.is_above(0),
        f"The net edge is {net.text('+.2f')} bps a round trip, or "
        f"{net.value * edge.round_trips_per_day:+,.1f} bps of one position a day.",
        remedy,
    )
    cheaper = f", or a cost below {gross / (1 + margin):.2f} bps" if gross > 0 else ""
    yield Check(
        f"The gross edge beats the cost by {margin:.0%}",
        gross >= (1 + margin) * edge.cost_bps,
        f"The gross edge is {gross:+.2f} bps against a cost of {edge.cost_bps:.2f}.",
        f"For a margin of {margin:.0%}: a gross edge of {(1 + margin) * edge.cost_bps:.2f} bps"
        f"{cheaper}.",
    )
    yield Check(
        "The interval of the edge beyond the market's drift is above 0",
        edge.beyond_drift_bps.is_above(0),
        f"Beyond what the same sides would earn at any time, the edge is "
        f"{edge.beyond_drift_bps.text('+.2f')} bps.",
        "A model that picks its moments, and does more than hold the side that the market took.",
    )
    yield Check(
        "The later half of the trades makes money",
        edge.later_half_net_bps > 0,
        f"The later half of the trades nets {edge.later_half_net_bps:+.2f} bps each.",
        "A net edge in recent data too.",
    )
    if (capacity := edge.capacity) and capacity.share_over_quote is not None:
        yield Check(
            f"The trade is larger than the quote on at most {MOST_OVER_QUOTE:.0%} of entries",
            capacity.share_over_quote <= MOST_OVER_QUOTE,
            f"A size of {capacity.trade_size:,g} is more than was quoted on "
            f"{capacity.share_over_quote:.0%} of entries.",
            f"Trade at most {capacity.size_that_fits:,g}, since the spread prices no more.",
        )


def _robustness(found: Findings, min_days: int) -> Iterator[Check]:
    sample, chosen = found.sample, found.selection
    trips = found.edge.round_trips if found.edge else 0
    long_enough = sample.test_days >= min_days and trips >= FEWEST_ROUND_TRIPS
    yield Check(
        f"At least {FEWEST_ROUND_TRIPS} round trips, tested over {min_days} days",
        long_enough,
        f"{'' if long_enough else 'Too little data to deploy on. '}Round trips: {trips:,}; days "
        f"tested: {sample.test_days:,}.",
        f"A history that gives {FEWEST_ROUND_TRIPS} round trips and {min_days} days of testing.",
    )
    deflated = chosen.deflated_sharpe
    yield Check(
        f"The deflated Sharpe ratio is at least {CONFIDENCE}",
        deflated is not None and deflated >= CONFIDENCE,
        f"The deflated Sharpe ratio is {'unknown' if deflated is None else f'{deflated:.3f}'}; "
        f"trials counted: {chosen.trials:,}.",
        "A longer record for this variant, without trying more of them.",
    )
    if chosen.pbo is not None and chosen.probability_of_loss is not None:
        # Among variants that are all good, the PBO is near one half and does no harm.
        yield Check(
            f"The PBO is at most {MOST_PBO}, or the best variant in sample loses out of sample at "
            f"most {MOST_CHANCE_OF_LOSS:.0%} of the time",
            chosen.pbo <= MOST_PBO or chosen.probability_of_loss <= MOST_CHANCE_OF_LOSS,
            f"The PBO is {chosen.pbo:.2f} over {chosen.pbo_variants} variants, and the best in "
            f"sample loses out of sample {chosen.probability_of_loss:.0%} of the time.",
            "Confirm the chosen variant on data that played no part in choosing it.",
        )
    if sample.dropped_rows:
        yield Check(
            f"At most {MOST_DROPPED:.0%} of the rows lack a return",
            sample.dropped_rows <= MOST_DROPPED * (sample.rows + sample.dropped_rows),
            f"{sample.dropped_rows:,} rows have no return, which can hide halts and their losses.",
            "Give those rows the return to the next valid price. Remove only rows that were "
            "known at t0 not to be tradable.",
        )


def _while_deployed(edge: Edge, margin: float) -> list[str]:
    assert edge.net_bps.low is not None
    ceiling = min(edge.gross_bps.value / (1 + margin), edge.cost_bps + edge.net_bps.low)
    conditions = [
        f"A round trip costs more than {ceiling:.2f} bps, with fees, slippage and impact.",
        f"The live net edge stays below {edge.net_bps.low:+.2f} bps, the low end of its interval.",
    ]
    if edge.capacity:
        conditions.append(
            f"Trades are larger than {edge.capacity.size_that_fits:,g}, the size that was quoted "
            "on nine entries in ten."
        )
    return conditions
