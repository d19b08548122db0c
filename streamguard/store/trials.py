"""Where a store keeps its log of evaluations, which is in no commit."""

import shutil
from pathlib import Path

TRIALS = "trials"


def inherit_trials(old_root: Path, new_root: Path) -> None:
    """A rebuilt store counts the trials of the one that it came from."""
    if (old_root / TRIALS).is_dir():
        shutil.copytree(old_root / TRIALS, new_root / TRIALS, dirs_exist_ok=True)
