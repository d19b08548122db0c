"""The log of variants that were evaluated, so that trials are counted and not typed in.

Each is one JSON file, named by a hash of its settings and replaced atomically. So evaluations need
no lock, and running one again is not another trial.
"""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.files import replace_durably

_LEAST_OVERLAP = 0.8


class Trial(msgspec.Struct, frozen=True):
    variant: dict[str, Any]
    times: list[int]
    cumulative_net_bps: list[float]  # walk-forward, up to each time

    def __post_init__(self) -> None:
        if not 0 < len(self.times) == len(self.cumulative_net_bps):
            raise ValueError("a trial needs a P&L for each of its times")

    @property
    def file_name(self) -> str:
        settings = msgspec.json.encode(self.variant, order="sorted")
        return f"{hashlib.sha256(settings).hexdigest()[:32]}.json"


class TrialLogs(NamedTuple):
    written: list[Path]  # the first is the evaluation's own
    also_read: list[Path]
    other_trials: int  # that are in none


def record(folder: Path, trial: Trial) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    replace_durably(folder / trial.file_name, msgspec.json.encode(trial))


def gather(folder: Path, relatives: list[Path]) -> None:
    """Copy in the trials of other logs, which then count even when those logs are gone."""
    for path in (path for relative in relatives for path in relative.glob("*.json")):
        if not (folder / path.name).exists():
            replace_durably(folder / path.name, path.read_bytes())


def others(folders: list[Path], trial: Trial) -> list[Trial | None]:
    """The other variants in these logs. One whose file is damaged is None, and still counts."""
    paths = {path.name: path for folder in reversed(folders) for path in folder.glob("*.json")}
    found: list[Trial | None] = []
    for name in sorted(paths.keys() - {trial.file_name}):
        try:
            found.append(msgspec.json.decode(paths[name].read_bytes(), type=Trial))
        except (msgspec.DecodeError, OSError):
            found.append(None)
    return found


def common_returns(trial: Trial, earlier: list[Trial | None]) -> Array:
    """Periods by variants, for `trial` and those that were tested over much the same time."""
    times = np.array(trial.times)
    shared, rivals = np.ones(len(times), bool), [trial]
    for other in filter(None, earlier):
        covered = shared & (times >= other.times[0]) & (times <= other.times[-1])
        if covered.mean() >= _LEAST_OVERLAP:
            shared = covered
            rivals.append(other)
    curves = [np.interp(times[shared], r.times, r.cumulative_net_bps) for r in rivals]
    return np.diff(curves, axis=1).T
