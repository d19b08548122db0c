"""A store's samples, with the quotes at which each would have been traded."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, present, to_mask, to_numpy
from streamguard.core.errors import InputError
from streamguard.core.times import EARLIEST, UNITS
from streamguard.evaluation.dataset import Dataset, require_enough_rows
from streamguard.evaluation.fills import Orders, Prices, simulate_fills
from streamguard.spec.hours import Calendar
from streamguard.store import sql
from streamguard.store.snapshot import Snapshot
from streamguard.store.status import notes
from streamguard.store.training_set import Rows
from streamguard.ticks.prices import price_source

OPEN = "_open"  # the column that marks a sample which has not matured
_DAY = UNITS["d"]


def due_samples(snapshot: Snapshot) -> pa.Table:
    """Every sample whose horizon ends by the watermark, whatever became of its label.

    One that is still open by then belongs to a symbol whose quotes have ended.
    """
    spec, calendar, watermark = snapshot.spec, snapshot.calendar, snapshot.commit.watermark
    read = ("ticks", "samples", "open_labels", "gaps", "outliers", "units")
    snapshot.require_intact(s for s in snapshot.head.segments if s.table in read)
    values = replace(snapshot, commit=snapshot.head.commit).bindings() | {
        "pinned": sql.literal(snapshot.commit.snapshot),
        "price_kind": sql.literal(price_source(spec).kind),
    }
    with snapshot.connect([]) as connection:
        samples = connection.sql(sql.render("evaluation/samples", values)).to_arrow_table()
    last = EARLIEST if watermark is None else calendar.to_trading(watermark) - spec.horizon
    return samples[: np.searchsorted(calendar.to_trading(to_numpy(samples["t0"])), last, "right")]


def lacks_features(samples: pa.Table, features: list[str]) -> Array:
    """The open samples, if they are without a feature that the store adds only at maturity."""
    is_open = to_mask(samples[OPEN])
    known = (present(samples[name]) for name in features)
    return np.asarray(is_open & any(has.any() and not has[is_open].any() for has in known))


def read_store(snapshot: Snapshot, features: list[str], latency: int) -> tuple[Dataset, Prices]:
    spec, calendar, samples = snapshot.spec, snapshot.calendar, due_samples(snapshot)
    labelled = present(samples["ret"]) if len(samples) else np.zeros(0, bool)
    remarks = notes(spec, snapshot.head.ledger())
    try:
        require_enough_rows(int(labelled.sum()))
    except InputError as error:
        raise InputError(" ".join([f"{error}.", *remarks])) from None
    wall_time, (codes, symbols) = to_numpy(samples["t0"]), from_text(samples["symbol"])
    volatility = to_numpy(samples[spec.label.volatility or "ret"], null=np.nan)
    orders = Orders(codes, symbols, wall_time, to_numpy(samples["t1"]), labelled, volatility)
    prices, t1, ret = simulate_fills(snapshot, orders, latency)
    t0 = calendar.to_trading(wall_time)
    data = Dataset(
        name=snapshot.root.name,
        feature_names=features,
        X=Rows(samples, features).X,
        wall_time=wall_time,
        day=_days(calendar, wall_time),
        t0=t0,
        t1=calendar.to_trading(t1),
        ends=t0 + spec.horizon,
        symbol=codes,
        symbol_names=symbols,
        ret=np.where(labelled, to_numpy(samples["ret"]), ret),
        label=np.where(labelled, to_numpy(samples["label"]), np.int8(0)),
        labelled=labelled,
        ended=to_mask(samples[OPEN]),
        left_out=np.zeros(len(samples), bool),
        blind=lacks_features(samples, features),
        embargo=spec.embargo,
        walk_forward_embargo=spec.walk_forward_embargo,
        train_window=spec.walk_forward.train and int(spec.walk_forward.train),
        weights=spec.weights,
        row_weights=(
            to_numpy(samples["attribution"]) if spec.weights.scheme == "attribution" else None
        ),
        spec_sha256=spec.sha256,
        has_hours=spec.hours is not None,
        notes=remarks,
    )
    return data, prices


def _days(calendar: Calendar, times: Array) -> Array:
    """UTC dates or, with trading hours, the local date on which each session closes."""
    if calendar.sessions is None:
        return times // _DAY
    opens, closes, shift = (to_numpy(calendar.sessions[n]) for n in ("opens", "closes", "shift"))
    session = np.searchsorted(opens, times, side="right") - 1
    midnight = (closes - 1 - shift) // _DAY * _DAY + shift
    return np.asarray((midnight[session] + _DAY // 2) // _DAY)
