"""What `ingest` would find in files, with no store."""

import os
from collections.abc import Callable, Iterable

from streamguard.sources.survey import Survey, combined
from streamguard.sources.tick_file import find_files, unseen
from streamguard.ticks.batches import BATCH_ROWS
from streamguard.ticks.reader import TickReader


def survey(
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    reader: TickReader | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> list[Survey]:
    """Read and check every tick. There is one result for each set of files that are alike."""
    found, _ = unseen(find_files(files, reader or TickReader()), set())
    done, total = 0, sum(file.size for file in found)
    for file in found:
        for _ in file.batches(BATCH_ROWS):
            progress((done + file.bytes_read) / total)
        done += file.size
    return combined(file.survey for file in found)
