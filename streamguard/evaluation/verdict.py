"""The rules that turn findings into deploy, fix or shelve. They read walk-forward figures."""

from collections.abc import Iterator, Sequence

from streamguard.core.errors import option
from streamguard.core.text import counted
from streamguard.evaluation.block_bootstrap import FEWEST_BLOCKS, HORIZONS_IN_A_BLOCK
from streamguard.evaluation.dataset import listed
from streamguard.evaluation.feature_proof import CHOSEN_ROWS, LONG_LABEL, OUTSIDE_DATA, UNRECORDED
from streamguard.evaluation.findings import Check, Decision, Edge, Findings, Verdict
from streamguard.evaluation.findings_text import WHERE
from streamguard.evaluation.profit import TRIMMED_SHARE

FEWEST_INDEPENDENT_LABELS = 200
FEWEST_ROUND_TRIPS = 100
CONFIDENCE = 0.95
MOST_PBO, MOST_CHANCE_OF_LOSS = 0.5, 0.1
MOST_OVER_QUOTE = 0.1
MOST_DROPPED = 0.01
_FEW_SIGNALS = 0.01  # A smaller share of them explains no verdict.
_USE_THE_QUOTES = (
    'The store has quotes, which do not bounce. Set price = "mid" in the spec, run `streamguard '
    "rebuild STORE NEW --spec SPEC`, and evaluate the new store."
)
# For the leaks that are no feature's own.
_CURES = {
    CHOSEN_ROWS: "Choose rows only by what was known at t0",
    LONG_LABEL: "Move t1 to the last tick that the label reads",
}


def decide(
    found: Findings,
    margin: float,
    min_days: int,
    plausible: Sequence[Check] = (),
    assumptions: Sequence[str] = (),
) -> Decision:
    edge, other, chosen = found.edge, found.other_edge, found.selection
    enough, proof, skill = _enough_data(found), _proof(found), _skill(found)
    money = list(_money(edge, margin, chosen.deflated_sharpe, chosen.trials))
    deflated_too = chosen.other_deflated_sharpe
    second = [] if other is None else list(_money(other, margin, deflated_too, chosen.trials))
    counted_too = second if other is not None and other.counts else []
    explained = list(_explained_moves(edge))
    checks = [*plausible, *explained, enough, proof, skill, *money, *counted_too]
    checks += _robustness(found, min_days)
    failed = [check for check in checks if not check.passed]
    standing = money if edge is not None and edge.pricing == "standing" else second
    losing = [
        own[:2] for e, own in ((edge, money), (other, counted_too)) if own and e and e.clearly_loses
    ]
    holds_standing = other is not None and all(check.passed for check in standing)
    only_next_fails = holds_standing and not all(c.passed for c in (*money, *counted_too))
    verdict: Verdict
    traps = list(_traps(found))
    if any(feature.proof.status == "leaks" for feature in found.features):
        verdict, headline, grounds, traps = "fix", "A feature reads the future.", [proof], []
        if found.features[0].proof.detail.startswith(LONG_LABEL):
            headline = "A label lasts longer than it says."
    elif not all(check.passed for check in (*plausible, *explained)):
        verdict, headline, grounds = "fix", "The returns look wrong.", [*plausible, *explained]
    elif only_next_fails and proof.passed:
        verdict, headline = "fix", "Its edge is at prices that may not be there to trade."
        grounds = [_firm_quotes(found), *failed]
    elif not (enough.passed or losing):
        verdict, headline, grounds = "fix", "There is too little data to judge.", [enough, proof]
    elif not skill.passed and enough.passed:
        verdict, headline = "shelve", "It shows no skill on data that it has not seen."
        grounds = [skill, money[0], *(money[2:3] if money[0].passed else [])]
    elif losing:
        verdict, grounds = "shelve", losing[0]
        headline = "It clearly loses money."
        if skill.passed:
            headline = "It predicts, but by less than trading costs."
    elif not proof.passed:
        verdict, headline, grounds = "fix", "It looks promising, but so would a leak.", failed
    elif failed:
        verdict, headline, grounds = "fix", "It shows skill, but not yet a safe profit.", failed
    else:
        reasons = [check.finding for check in (*money[:2], *counted_too[:1], skill, proof)]
        headline = "It earns more than it costs, on data that it has not seen."
        conditions = _while_deployed([e for e in (edge, other) if e and e.counts], margin)
        return Decision("deploy", headline, reasons, conditions, list(assumptions), checks)
    if any(check in grounds and not check.passed for check in (*money, *counted_too)):
        grounds = [*grounds, *_lowered_bar(found)]
    grounds = _worth_saying(grounds, money, counted_too)
    reasons = list(dict.fromkeys([*(check.finding for check in grounds), *traps]))
    auc, shuffled = found.schemes["walk_forward"].auc, found.schemes["shuffled"].auc.value
    if auc.is_below(shuffled):
        reasons.append(
            f"Shuffled k-fold's AUC of {shuffled:.3f} is no evidence: it trains on rows whose "
            f"labels overlap the test rows. Walking forward gives {auc.value:.3f}."
        )
    conditions = list(dict.fromkeys(check.remedy for check in grounds))
    if found.unused_quotes and proof.passed:
        conditions.insert(0, _USE_THE_QUOTES)
    return Decision(verdict, headline, reasons, conditions, list(assumptions), checks)


def _worth_saying(grounds: list[Check], money: list[Check], second: list[Check]) -> list[Check]:
    """Those that failed. Once a net edge is in doubt, most of its other rules only repeat that."""
    repeats = [check for own in (money, second) if own and not own[0].passed for check in own[2:]]
    repeats += second[1:] if not money[0].passed else []
    return [check for check in grounds if not check.passed and check not in repeats]


def _lowered_bar(found: Findings) -> Iterator[Check]:
    """The explanation for an edge that weak signals may have thinned."""
    signals, rows = found.signals, found.sample.test_rows
    if FEWEST_ROUND_TRIPS <= signals.covering < (1 - _FEW_SIGNALS) * signals.admitted:
        name, share = option("min_trade_share").rstrip("="), signals.admitted / max(rows, 1)
        ties = ", since many rows tie at it" if share > 2 * signals.min_trade_share else ""
        yield Check(
            "Only signals that cover their cost are traded",
            False,
            f"Only {signals.covering:,} signals were expected to cover their cost. The bar dropped "
            f"to meet {name}, and admitted {signals.admitted:,}{ties}.",
            f"Trade only the signals that cover their cost, with {option('min_trade_share', 0)}.",
        )


def _traps(found: Findings) -> Iterator[str]:
    """Why an edge may show in the labels, and not in what could be traded."""
    if (empty := found.signals.met_no_size) > _FEW_SIGNALS * found.signals.admitted:
        yield (
            f"{empty:,} of {found.signals.admitted:,} signals met a quote with a size of 0, at "
            "which no order was filled. If 0 stands for an unknown size, leave those sizes empty."
        )
    if (edge := found.edge) is None:
        return
    if left_out := found.sample.left_out_rows:
        yield (
            f"The table lacks {left_out:,} rows that its store or its audited pipeline has. They "
            "were traded too, since they may have been left out with hindsight. To choose rows, "
            "do so in a pipeline, and audit it."
        )
    if found.other_edge is not None:
        standing, following = _standing_and_next(found)
        at_once = found.by_latency[0].net_bps["standing"]
        if standing.net_bps.is_above(0) and _is_gone(standing, following):
            yield _firm_quotes(found).finding
        elif at_once.is_above(0) and not standing.net_bps.is_above(0):
            yield (
                f"The edge is gone before an order arrives. It nets {at_once.value:+.2f} bps with "
                f"no latency, and {standing.net_bps.value:+.2f} with a latency of {found.latency}."
            )
    if (lost := edge.in_ended_symbols_net_bps) < -0.1 * abs(edge.net_bps.value * edge.round_trips):
        yield (
            f"Symbols whose quotes ended hold {counted(edge.in_ended_symbols, 'position')}, with a "
            f"net of {lost:+,.0f} bps in all. Their samples are in no training set."
        )
    if edge.assumed_to_lose:
        yield (
            f"For {counted(edge.assumed_to_lose, 'position')} on samples with no label, a feature "
            "is not known, so the losing side was taken. A table can give such samples as rows "
            "with no return."
        )


def _standing_and_next(found: Findings) -> tuple[Edge, Edge]:
    edges = {edge.pricing: edge for edge in (found.edge, found.other_edge) if edge is not None}
    return edges["standing"], edges["next"]


def _is_gone(standing: Edge, following: Edge) -> bool:
    """Whether the next updates take away an edge, by more than chance."""
    return following.net_bps.is_below(standing.net_bps.value) and not following.net_bps.is_above(0)


def _firm_quotes(found: Findings) -> Check:
    """The explanation for an edge that is larger at standing prices than at the next ones."""
    standing, following = _standing_and_next(found)
    causes, claim = "stale quotes, bad ticks or two venues under one symbol", "quotes are firm"
    if standing.bounce_bps is not None:
        causes, claim = "trades that bounce between the bid and the ask", "closes can be had"
    gone = _is_gone(standing, following)
    return Check(
        "The edge holds at the next updates",
        False,
        f"The net edge is {standing.net_bps.value:+.2f} bps at the standing prices, and "
        f"{following.net_bps.value:+.2f} at the next updates"
        + (f", as with {causes}." if gone else ", where it fails a rule."),
        f"An edge that outlasts the next update. Or, if you know that standing {claim}, say so "
        f"with {option('fills', 'standing')}.",
    )


def _explained_moves(edge: Edge | None) -> Iterator[Check]:
    if edge is not None and edge.pricing != "table":
        yield Check(
            "No position is open over an unexplained move",
            not edge.over_unexplained_moves,
            f"Positions open over an unexplained move, such as a split or a false price: "
            f"{edge.over_unexplained_moves:,}.",
            "`streamguard status STORE` lists the moves. Give each its adjustment, or a factor of "
            "1 if it was real, and rebuild.",
        )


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
    rule = "Every feature is proven, or no leak was found in it"
    if leaks := [f for f in found.features if f.proof.status == "leaks"]:
        finding = " ".join(f"{f.name!r} leaks: {f.proof.detail.rstrip('.')}." for f in leaks)
        remedy = (
            f"Remove or repair {listed([f.name for f in leaks])}, then audit and evaluate again."
        )
        for cause, cure in _CURES.items():
            if all(f.proof.detail.startswith(cause) for f in leaks):
                detail = leaks[0].proof.detail.rstrip(".")
                finding = f"{detail[0].upper()}{detail[1:]}."
                remedy = f"{cure}, then audit and evaluate again."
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
    remedies = dict.fromkeys(map(_way_to_prove, by_cause))
    finding = "Every feature is proven to read only the past."
    if tested := [f.name for f in found.features if f.proof.claim == "no leak found"]:
        rest = " The other features are proven." if len(tested) < len(found.features) else ""
        finding = f"No leak was found in {listed(tested)}.{rest}"
    remedy = " ".join([*remedies, "A small leak scores just like a real edge."])
    return Check(rule, not unproven, " ".join(parts) or finding, remedy)


def _way_to_prove(cause: str) -> str:
    if cause.startswith(OUTSIDE_DATA):
        return (
            "Fit what the code holds on data from before the test period alone, and say so with "
            "@sg.feature(..., fitted_until=TIME)."
        )
    if cause == UNRECORDED:
        return "Run `streamguard rebuild STORE NEW --spec SPEC`, and evaluate the new store."
    return (
        "Compute the unproven features in a store, or audit their pipeline and give "
        f"{option('audit', flag='--pipeline with --ticks')}."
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


def _money(
    edge: Edge | None, margin: float, deflated: float | None, trials: int
) -> Iterator[Check]:
    """The rules that each pricing must pass."""
    if edge is None:
        rule = "The interval of the net edge is above 0"
        yield Check(rule, False, "The model never took a position.", "A model whose scores vary.")
        return
    net, gross, where = edge.net_bps, edge.gross_bps.value, WHERE[edge.pricing]
    if net.value > 0 and net.low is not None:
        factor = max(1.1, ((net.value - net.low) / net.value) ** 2)
        remedy = f"If the net edge holds, about {factor:,.1f} times the data would show it."
    elif net.value > 0:
        remedy = f"Round trips in at least {FEWEST_BLOCKS} blocks of time, which an interval needs."
    else:
        remedy = f"A gross edge above the cost of {edge.cost_bps:.2f} bps a round trip."
    per_day = edge.round_trips_per_day
    daily = "" if per_day is None else f", or {net.value * per_day:+,.1f} bps of one position a day"
    yield Check(
        f"The interval of the net edge is above 0{where}",
        net.is_above(0),
        f"The net edge is {net.text('+.2f')} bps a round trip{where}{daily}.",
        remedy,
    )
    cheaper = f", or a cost below {gross / (1 + margin):.2f} bps" if gross > 0 else ""
    yield Check(
        f"The gross edge beats the cost by {margin:.0%}{where}",
        gross >= (1 + margin) * edge.cost_bps,
        f"The gross edge is {gross:+.2f} bps against a cost of {edge.cost_bps:.2f}{where}.",
        f"For a margin of {margin:.0%}: a gross edge of {(1 + margin) * edge.cost_bps:.2f} bps"
        f"{cheaper}.",
    )
    yield Check(
        f"The interval of the edge beyond the market's drift is above 0{where}",
        edge.beyond_drift_bps.is_above(0),
        f"Beyond what the same sides would earn at any time in the same symbols, the edge is "
        f"{edge.beyond_drift_bps.text('+.2f')} bps{where}.",
        "A model that picks its moments, and does more than hold the side that the market took.",
    )
    trimmed = edge.trimmed_net_bps
    yield Check(
        f"The edge and its margin hold without the best {TRIMMED_SHARE:.0%} of positions{where}",
        trimmed.is_above(0) and trimmed.value >= margin * edge.trimmed_cost_bps,
        f"Without the best {TRIMMED_SHARE:.0%} of positions, the net edge is "
        f"{trimmed.text('+.2f')} bps{where}.",
        "An edge that does not rest on a few positions, which bad ticks or luck can give.",
    )
    yield Check(
        f"The later half of the trades makes money{where}",
        edge.later_half_net_bps > 0,
        f"The later half of the trades nets {edge.later_half_net_bps:+.2f} bps each{where}.",
        "A net edge in recent data too.",
    )
    yield Check(
        f"The deflated Sharpe ratio is at least {CONFIDENCE}{where}",
        deflated is not None and deflated >= CONFIDENCE,
        f"The deflated Sharpe ratio is {'unknown' if deflated is None else f'{deflated:.3f}'}"
        f"{where}; trials counted: {trials:,}.",
        "A longer record for this variant, without trying more of them.",
    )
    if (while_open := edge.net_while_open_bps) is not None:
        yield Check(
            f"The edge holds without falls that may be dividends{where}",
            while_open.is_above(0),
            "Short positions gain across nights or gaps in symbols with no adjustment, as they "
            "would from unadjusted dividends. Without that, the net edge is "
            f"{while_open.text('+.2f')} bps{where}.",
            "Give the dividends as adjustments, and rebuild. If a symbol pays none, or its prices "
            "are already adjusted, give it one adjustment with a factor of 1.",
        )
    if edge.pricing == "next" and (beyond := edge.beyond_bounce_bps) is not None:
        finding = f"Trades bounce between the bid and the ask, {edge.bounce_bps:.2f} bps apart"
        remedy = "Quotes to price the positions by, or an edge that is larger than the bounce."
        if edge.without_sides:
            finding = (
                f"Prices turn back by {edge.bounce_bps:.2f} bps, which without the trades' sides "
                "cannot be told from a bounce between the bid and the ask"
            )
            remedy = "Quotes to price the positions by, or the side of each trade."
        yield Check(
            "The gross edge is shown to be above the bounce between trades",
            beyond.is_above(0),
            f"{finding}. Beyond that, the gross edge is {beyond.text('+.2f')} bps{where}.",
            remedy,
        )


def _robustness(found: Findings, min_days: int) -> Iterator[Check]:
    sample, chosen = found.sample, found.selection
    trips = found.edge.round_trips if found.edge else 0
    long_enough = sample.test_days >= min_days and trips >= FEWEST_ROUND_TRIPS
    yield Check(
        f"At least {FEWEST_ROUND_TRIPS} round trips, tested over {min_days} days",
        long_enough,
        f"{'' if long_enough else 'Too little data to deploy on. '}Round trips: {trips:,}; dates "
        f"tested: {sample.test_days:,}.",
        f"A history that gives {FEWEST_ROUND_TRIPS} round trips and {min_days} days of testing.",
    )
    if found.edge and (capacity := found.edge.capacity) and capacity.share_over_quote is not None:
        yield Check(
            f"The trade is larger than the quote on at most {MOST_OVER_QUOTE:.0%} of entries",
            capacity.share_over_quote <= MOST_OVER_QUOTE,
            f"A size of {capacity.trade_size:,g} is more than was quoted on "
            f"{capacity.share_over_quote:.0%} of entries.",
            f"Trade at most {capacity.size_that_fits:,g}, since the spread prices no more.",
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


def _while_deployed(edges: list[Edge], margin: float) -> list[str]:
    edge = min(edges, key=lambda each: each.net_bps.value)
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
