"""What `ingest` would find in files, and ignore of them, with no store."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
import pyarrow as pa

from streamguard.core.times import LONGEST, Duration, format_duration
from streamguard.guard.recorder import Recorder
from streamguard.ingest.files import load_merged
from streamguard.ingest.storeless import record_all
from streamguard.sources.merge import Batches
from streamguard.sources.survey import Survey, combined
from streamguard.sources.tick_file import find_files, unseen
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Label, Sampling, Spec
from streamguard.store.ledger import Ledger
from streamguard.store.staging import Stager
from streamguard.store.status import cleaning_notes
from streamguard.store.writer import sessions_of
from streamguard.ticks.reader import TickReader


class DryRun(list[Survey]):
    """A survey for each set of files that are alike, and what a new store would leave out."""

    ignored: dict[str, int]  # ticks, by reason
    notes: list[str]


class _Nowhere(Stager):
    def stage(self, table: str, rows: pa.Table) -> None:
        pass


def survey(
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    spec: Spec | None = None,
    *,
    reader: TickReader | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> DryRun:
    """Read and check every tick, under the hours, price and cleaning of `spec` or the default."""
    found, _ = unseen(find_files(files, reader or TickReader()), set())
    given, total = spec or Spec(), sum(file.size for file in found)
    unlabelled = msgspec.structs.replace(
        given,
        sampling=Sampling(every=Duration(format_duration(LONGEST))),
        label=Label(max_gap=given.label.max_gap),
        features={},
        walk_forward=Spec().walk_forward,
    )
    calendar = Calendar(sessions_of(given))

    def judge(batches: Batches) -> Ledger:
        recorder = Recorder(_Nowhere(Path(), 0), unlabelled, calendar, Ledger())
        record_all(
            batches, recorder, given, lambda: progress(sum(f.bytes_read for f in found) / total)
        )
        return recorder.ledger

    ledger = load_merged(found, judge, None, given) if found else Ledger()
    result = DryRun(combined(file.survey for file in found))
    result.ignored, result.notes = dict(ledger.ignored), list(cleaning_notes(ledger))
    return result
