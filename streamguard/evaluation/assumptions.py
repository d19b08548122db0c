"""What a verdict takes on trust, since nothing here can check it."""

from collections.abc import Iterator

from streamguard.core.errors import option
from streamguard.core.text import counted
from streamguard.evaluation.dataset import Dataset, listed
from streamguard.evaluation.findings import Findings
from streamguard.spec.spec import Spec


def assumptions(
    found: Findings, spec: Spec | None, cost_bps: float | None, data: Dataset
) -> list[str]:
    return [
        *_of_prices(found, spec),
        *_of_costs(found, cost_bps),
        *_of_features(found, spec),
        *(f"The audit assumed that {clause}." for clause in data.audit_assumptions),
        *_of_untraded_rows(data.untraded_rows),
        *_of_choices(found),
    ]


def _of_prices(found: Findings, spec: Spec | None) -> Iterator[str]:
    if spec is None:
        yield (
            "The table is priced once, on trust: its returns could be had, with no latency, they "
            "allow for dividends and splits, and no position went missing from it. "
            f"With {option('store')}, stored ticks price it instead."
        )
        return
    edges = [edge for edge in (found.edge, found.other_edge) if edge is not None]
    if any(edge.pricing == "next" and not edge.counts for edge in edges):
        claim = (
            "A trade's price can be had again"
            if edges[0].bounce_bps is not None
            else "Quotes are firm"
        )
        yield (
            f"{claim}, as {option('fills', 'standing')} says. The edge at the next updates, "
            f"{edges[1].net_bps.text('+.2f')} bps net, did not count."
        )
    yield (
        f"An order reaches the market in {found.latency}. A false price that outlasts the next "
        "update is taken for a real one."
    )
    if edges and edges[0].pricing == "next" and edges[0].without_sides:
        yield (
            f"For {counted(edges[0].without_sides, 'position')}, no sides of trades show the "
            "spread, so nothing bounds the bounce between the bid and the ask. It is taken to be "
            f"the {edges[0].bounce_bps:.2f} bps by which prices turn back."
        )
    yield (
        "The adjustments are complete. A dividend, split or roll that has none is taken for a "
        "move that a position would gain or lose."
    )
    if spec.cleaning is None:
        yield "The store has cleaning off, so its bad ticks and splits are taken for real moves."
    if found.sample.ended_rows:
        yield (
            "A symbol whose quotes ended could be closed at its last, and gave no signal after the "
            "last that was accepted."
        )


def _of_costs(found: Findings, cost_bps: float | None) -> Iterator[str]:
    if cost_bps is not None:
        edge, doubt = found.edge, ""
        if edge and (edge.quoted_spread_bps or 0) > edge.cost_bps * 1.001:
            doubt = (
                f" That is below the quoted spread of {edge.quoted_spread_bps:.2f} bps, so it "
                "takes passive fills, which nothing here tests."
            )
        elif edge and (edge.bounce_bps or 0) > edge.cost_bps:
            doubt = f" The trades bounce as if the spread were {edge.bounce_bps:.2f} bps."
        yield f"A round trip costs the stated {cost_bps:g} bps.{doubt}"
    yield (
        "Orders fill whole and move no price, any symbol can be sold short, and there is no fee "
        f"beyond {option('fee_bps').rstrip('=')}."
    )


def _of_features(found: Findings, spec: Spec | None) -> Iterator[str]:
    by_detail: dict[str, list[str]] = {}
    for feature in found.features:
        if feature.proof.claim == "no leak found":
            by_detail.setdefault(feature.proof.detail, []).append(feature.name)
    for detail, names in by_detail.items():
        yield f"No leak was found in {listed(names)} ({detail}), which is short of a proof."
    if spec is not None:
        values = ", and each external value at its known_at" if spec.series else ""
        yield f"Each tick could be known at its stamp{values}."


def _of_untraded_rows(count: int) -> Iterator[str]:
    if count:
        yield (
            f"The table lacks {counted(count, 'row')} that the audited pipeline made, and no "
            f"hindsight chose them. With {option('store')}, they are traded too."
        )


def _of_choices(found: Findings) -> Iterator[str]:
    chosen = "The symbols and the period"
    if found.provenance.table_sha256 is not None:
        chosen = "The table's rows, their t1, labels and weights, the symbols and the period"
    yield (
        f"{chosen} were chosen without hindsight, and no more than "
        f"{counted(found.selection.trials, 'variant')} had been tried. "
        f"{option('other_trials').rstrip('=')} counts those that are in no log."
    )
    yield "The estimator knows only what it was fitted on, and the market stays as it was tested."
