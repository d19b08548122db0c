"""What a reviewer needs to check an evaluation again."""

import hashlib
import shlex
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from streamguard import __version__
from streamguard.core import errors
from streamguard.core.times import format_duration
from streamguard.evaluation import models
from streamguard.evaluation.dataset import Dataset
from streamguard.evaluation.findings import Provenance
from streamguard.spec.spec import Spec
from streamguard.store.snapshot import Snapshot

_LIBRARIES = ("numpy", "scikit-learn", "lightgbm")
_PRICES = {"mid": "the mid of the best quotes", "trade": "the last trade"}
_SAMPLING = {
    "every": "every {}",
    "ticks": "every {} updates",
    "cusum_bps": "when the price has moved {} bps",
}
_BARRIERS = {
    "take_profit_bps": "a rise of {} bps",
    "stop_loss_bps": "a fall of {} bps",
    "take_profit_vol": "a rise of {} volatilities",
    "stop_loss_vol": "a fall of {} volatilities",
}


def provenance(
    source: Any,
    data: Dataset,
    snapshot: Snapshot | None,
    model: Any,
    seed: int,
    arguments: Mapping[str, Any],
) -> Provenance:
    """`arguments` are those that the caller gave, by their names in Python or in the command."""
    is_table = data.spec_sha256 is None
    write = _command if errors.in_command else _call
    return Provenance(
        command=write(source, is_table, snapshot, dict(arguments)),
        estimator=models.as_code(model),
        estimator_settings=models.settings(model),
        seed=seed,
        versions={"streamguard": __version__} | {name: version(name) for name in _LIBRARIES},
        table_sha256=fingerprint(data) if is_table else None,
        store=None if snapshot is None else str(snapshot.root),
        snapshot=None if snapshot is None else snapshot.commit.snapshot,
        snapshot_sha256=None if snapshot is None else snapshot.sha256,
        spec_sha256=None if snapshot is None else snapshot.commit.spec_sha256,
        spec_in_words=[] if snapshot is None else list(_in_words(snapshot.spec)),
    )


def fingerprint(data: Dataset) -> str:
    digest = hashlib.sha256(str(data.embargo).encode())
    for values in (data.t0, data.ends, data.ret, data.X, data.label, data.row_weights):
        digest.update(b"" if values is None else values.data)
    return digest.hexdigest()


def _call(source: Any, is_table: bool, snapshot: Snapshot | None, given: dict[str, Any]) -> str:
    """What only the caller's program holds, such as a table, goes by the name of its parameter."""
    if "features" in given and not isinstance(given["features"], str):
        given["features"] = list(map(str, given["features"]))
    written = {
        name: models.as_code(str(value) if isinstance(value, Path) else value)
        for name, value in given.items()
        if name != "audit"
    } | ({"audit": "audit"} if "audit" in given else {})
    first = repr(str(source)) if isinstance(source, Path) else "table"
    if snapshot is not None:
        store = f"sg.open({str(snapshot.root)!r}, snapshot={snapshot.commit.snapshot})"
        first, written = (first, written | {"store": store}) if is_table else (store, written)
    return f"sg.evaluate({', '.join([first, *(f'{k}={v}' for k, v in written.items())])})"


def _command(source: Any, is_table: bool, snapshot: Snapshot | None, given: dict[str, Any]) -> str:
    words = ["streamguard", "evaluate", str(source if is_table or not snapshot else snapshot.root)]
    if snapshot is not None:
        given |= {"store": snapshot.root} if is_table else {}
        given |= {"snapshot": snapshot.commit.snapshot}
    if "cpcv" in given:
        given["cpcv"] = ",".join(map(str, given["cpcv"] or ["none"]))
    given.pop("audit", None)
    for name, value in given.items():
        flag = errors.option("feature" if name == "features" else name)
        for each in value if isinstance(value, list) else [value]:
            words += [flag] if each is True else [flag, str(each)]
    return shlex.join(words)


def _in_words(spec: Spec) -> Iterator[str]:
    """A setting that has no words of its own is given as the spec has it."""
    tables = spec.to_dict()
    sampling, label = tables.pop("sampling"), tables.pop("label")
    yield f"The price is {_PRICES[tables.pop('price')]}."
    when = (_SAMPLING.get(key, f"by {key} = {{}}").format(v) for key, v in sampling.items())
    yield f"A sample is taken {' and '.join(when)}."
    ends = [words.format(label.pop(key)) for key, words in _BARRIERS.items() if key in label]
    yield (
        f"Its position opens {label.pop('entry_delay')} later, and its label ends "
        f"{label.pop('horizon')} after the sample{''.join(f', or at {end}' for end in ends)}. A "
        f"silence of over {label.pop('max_gap')} censors it."
    )
    for name, feature in tables.pop("features").items():
        is_written = feature["kind"] == "expression"
        what = f"is {feature['expression']}" if is_written else f"has {_settings(feature)}"
        yield f"The feature {name!r} {what}."
    yield f"Training weights have {_settings(tables.pop('weights'))}."
    window = spec.walk_forward.train
    past = f"the last {format_duration(window)}" if window else "all the past"
    yield (
        f"Walking forward trains on {past}"
        f", with an embargo of {format_duration(spec.walk_forward_embargo)}."
    )
    del tables["walk_forward"]
    yield f"The other settings are {_settings({'label': label} | tables)}."


def _settings(table: Any) -> str:
    if not isinstance(table, dict):
        return str(table)
    return ", ".join(
        f"{key} ({_settings(value)})" if isinstance(value, dict) else f"{key} = {value}"
        for key, value in table.items()
        if value not in ([], {})
    )
