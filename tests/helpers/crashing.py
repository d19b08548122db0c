"""The child of test_crashes.py. It dies at the nth step that touches the disk."""

import itertools
import json
import os
import signal
import sys

import streamguard as sg
from streamguard.guard.inbox import Inbox
from streamguard.guard.recorder import load_kernels
from streamguard.store import cleanup, journal
from streamguard.ticks.messages import Message

load_kernels()  # Forked children start from here.


def receive(path, ticks, acknowledged, die_at=None):
    """Take one message as the live service would, and commit it."""
    steps = itertools.count(1)

    def step():
        if next(steps) == die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_event(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.rename", "os.symlink", "os.remove", "os.truncate"):
            step()

    fsync = os.fsync
    os.fsync = lambda descriptor: (step(), fsync(descriptor))
    sys.addaudithook(on_event)
    cleanup.GRACE_SECONDS = 0
    with sg.Guard(path) as guard:
        # So that this commit is the one that takes the merges.
        guard._ingress.writer.finish_compaction()
        message = Message(ticks[-1]["time"] + 1, "ticks/a", json.dumps(ticks).encode())
        group = journal.Journal(path, guard._ingress.ledger.inbox.journal).append([message])
        acknowledged.touch()
        Inbox(guard._ingress).accept(group, [message])
