"""Where a store keeps its log of evaluations, which is in no commit.

The stores that were rebuilt from one are a family, and share their trials. Each logs a trial for
itself and for its ancestors, where the others find it.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from streamguard.core.errors import StreamguardError
from streamguard.core.files import replace_durably
from streamguard.store.head import read_head

TRIALS = "trials"
_FAMILY = Path(TRIALS, "family")


class Family(msgspec.Struct, frozen=True):
    founder: str  # the id of the first store
    ancestors: list[str]  # their folders


def inherit_trials(old_root: Path, new_root: Path) -> None:
    """Make a rebuilt store one of the family. The old store is only read."""
    family = _family(old_root)
    (new_root / TRIALS).mkdir(exist_ok=True)
    for trial in (old_root / TRIALS).glob("*.json"):
        shutil.copyfile(trial, new_root / TRIALS / trial.name)
    ancestors = dict.fromkeys([*family.ancestors, str(old_root.resolve())])
    inherited = Family(family.founder, list(ancestors))
    replace_durably(new_root / _FAMILY, msgspec.json.encode(inherited))


def trial_logs(root: Path) -> list[Path]:
    """The logs to record a trial in: the store's own, then those of its ancestors that remain."""
    family = _family(root)
    return [root / TRIALS, *_logs_of(family, map(Path, family.ancestors), root)]


def neighbouring_logs(root: Path) -> list[Path]:
    """Those of the family in the same folder, which need no ancestor to meet in."""
    beside = (path.parents[1] for path in sorted(root.parent.glob(f"*/{_FAMILY}")))
    return _logs_of(_family(root), beside, root)


def _logs_of(family: Family, stores: Iterable[Path], but: Path) -> list[Path]:
    logs = []
    for store in stores:
        # A store may be gone, and its folder may now hold another.
        with suppress(StreamguardError, OSError):
            if store != but and _family(store).founder == family.founder:
                logs.append(store / TRIALS)
    return logs


def _family(root: Path) -> Family:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((root / _FAMILY).read_bytes(), type=Family)
    head = read_head(root)
    if (origin := head.ledger().handover.origin) is not None:
        return Family(origin.store_id, [origin.path])
    return Family(head.commit.store_id, [])
