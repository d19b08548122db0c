"""Feeds one guard simulated days of 40 symbols, and checks that nothing grows but the data."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import psutil
from benchmarks.ingest import START, SYMBOLS

import streamguard as sg
from streamguard.guard.inbox import Inbox
from streamguard.sources.simulation import simulate
from streamguard.store import cleanup, journal
from streamguard.ticks.messages import Header, Message, encode

DAY, TICKS_PER_DAY, COMMITS_PER_DAY = 86_400 * 10**9, 936_000, 26  # 6.5 hours, a tick a second each
cleanup.GRACE_SECONDS = 0  # Ten seconds would be many simulated days.


def restart_seconds(store, copy):
    """Opens the store as a kill would leave it."""
    shutil.copytree(store, copy, symlinks=True, copy_function=lambda a, b: Path(b).hardlink_to(a))
    (copy / "writer.lock").unlink()
    start = time.process_time()
    guard = sg.Guard(copy)
    seconds = time.process_time() - start
    guard._ingress.abandon()
    shutil.rmtree(copy)
    return seconds


def main(folder, days):
    store, step, measured = folder / "store", TICKS_PER_DAY // COMMITS_PER_DAY, []
    with sg.Guard(store) as guard:
        inbox, log = Inbox(guard._ingress), journal.Journal(store, 0)
        print("day  memory MB  restart s  files")
        for day in range(days):
            ticks = simulate(SYMBOLS, START + day * DAY, TICKS_PER_DAY, 40, day)
            for start in range(0, TICKS_PER_DAY, step):
                header = Header("feed", "a", day * TICKS_PER_DAY + start + 1, step, 1)
                group = [
                    Message(time.time_ns(), "ticks/feed", encode(ticks.slice(start, step), header))
                ]
                inbox.accept(log.append(group), group)
                guard.commit()
                log.trim(guard._ingress.ledger.inbox.journal)
            guard._ingress.writer.finish_compaction()
            files = sum(path.is_file() for path in store.rglob("*"))
            measured.append(
                (
                    psutil.Process().memory_info().rss / 1e6,
                    restart_seconds(store, folder / "copy"),
                    files,
                )
            )
            print(
                f"{day + 1:>3}  {measured[-1][0]:>9.0f}  {measured[-1][1]:>9.2f}  {files:>5}",
                flush=True,
            )
    memory, restarts, files = zip(*measured, strict=True)
    third = days // 3
    per_day = (files[-1] - files[third]) / (days - 1 - third)
    print(f"{per_day:.1f} more files a day")
    assert max(memory[-third:]) < 1.2 * max(memory[:third]), "memory grows"
    assert max(restarts[-third:]) < 1.5 * max(restarts[:third]), "restart time grows"
    assert per_day < 15, "files pile up"


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 30)
