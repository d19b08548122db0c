"""Retrain triggers. Each has a thread of its own, so a slow or failing one never delays ticks."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import IO, Any

import msgspec

from streamguard.core.errors import StreamguardError
from streamguard.core.times import format_time, parse_time
from streamguard.live.broker import ENVIRONMENT
from streamguard.store.folds import Fold
from streamguard.store.reader import Store
from streamguard.store.retrains import retry_seconds

log = logging.getLogger("streamguard")
COMMAND_CONSUMER, TOPIC_CONSUMER = "on-retrain", "mqtt"
EXPORTS = "exports"
_KEPT_EXPORTS = 3
_POLL_SECONDS = 0.05
_SECONDS_TO_FINISH = 5.0  # for a command that is running when the guard stops


class Trigger:
    """Hands each fold to `deliver`, again and again with back-off until that succeeds."""

    def __init__(
        self,
        store: Store,
        name: str,
        deliver: Callable[[Fold, threading.Event], None],
        start: int | None = None,
        latest_only: bool = False,
    ) -> None:
        self.name, self._deliver = name, deliver
        self._retrains = store.retrains(name, start=start, latest_only=latest_only)
        self.failures = 0  # in a row
        self.delivered = 0  # the last fold
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, name=f"streamguard-{name}")

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _work(self) -> None:
        while not self._stopping.is_set():
            try:
                self._deliver_until_stopped()
            except Exception as error:
                if self._stopping.is_set():
                    return
                pause = retry_seconds(self.failures)
                self.failures += 1
                is_bug = not isinstance(error, StreamguardError | OSError)
                log.warning("%s: %s. Retrying in %g s", self.name, error, pause, exc_info=is_bug)
                self._stopping.wait(pause)

    def _deliver_until_stopped(self) -> None:
        with closing(self._retrains.polls()) as polls:
            for fold in polls:
                if fold is not None:
                    self._deliver(fold, self._stopping)
                    fold.done()
                    self.failures, self.delivered = 0, fold.number
                if self._stopping.wait(_POLL_SECONDS if fold is None else 0):
                    return


def announcement(fold: Fold) -> dict[str, Any]:
    """What every trigger says about a fold."""
    return {
        "store": str(fold.store_path),
        "fold": fold.number,
        "train_start": fold.certificate["train_start"],
        "cutoff": format_time(parse_time(fold.cutoff)),
        "test_start": format_time(parse_time(fold.test_start)),
        "behind": fold.behind,
        "certificate": fold.certificate,
    }


def run_command(command: str, fold: Fold, stopping: threading.Event) -> None:
    """Run the user's shell command. Values reach it through the environment alone."""
    folder = fold.store_path / EXPORTS
    folder.mkdir(exist_ok=True)
    path = folder / f"fold-{fold.number:06}.parquet"
    path.unlink(missing_ok=True)  # A command that failed may have changed it.
    fold.certificate = Store(fold.store_path).export(path, fold=fold.number)
    for old in [*sorted(folder.glob("fold-*.parquet"))[:-_KEPT_EXPORTS], *folder.glob(".*.draft")]:
        if old != path:
            old.unlink()
    told = announcement(fold)
    certificate = path.with_name("certificate.json")
    certificate.write_bytes(msgspec.json.encode(told["certificate"]))
    environment = {key: os.environ[key] for key in os.environ if not key.startswith(ENVIRONMENT)}
    for key in ("store", "fold", "train_start", "cutoff", "test_start"):
        environment[f"STREAMGUARD_{key.upper()}"] = str(told[key] or "")
    environment |= {
        "STREAMGUARD_BEHIND": msgspec.json.encode(fold.behind).decode(),
        "STREAMGUARD_TRAINING_SET": str(path),
        "STREAMGUARD_CERTIFICATE": str(certificate),
    }
    # On a terminal, the live view would draw over what the command wrote there itself.
    output = subprocess.PIPE if sys.stderr.isatty() else None
    process = subprocess.Popen(
        command,
        shell=True,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output and subprocess.STDOUT,
        start_new_session=True,
    )
    if process.stdout is not None:
        threading.Thread(target=_relay, args=(process.stdout,), daemon=True).start()
    deadline = None
    while True:
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(_POLL_SECONDS)
            break
        if stopping.is_set():
            deadline = deadline or time.monotonic() + _SECONDS_TO_FINISH
            if (overdue := time.monotonic() - deadline) > 0:
                os.killpg(process.pid, signal.SIGTERM if overdue < 2 else signal.SIGKILL)
    if status != 0:
        raise StreamguardError(f"the command for fold {fold.number} exited with status {status}")
    log.info("retrained on fold %d", fold.number)


def _relay(output: IO[bytes]) -> None:
    with output:
        for line in output:
            print(line.decode(errors="replace").rstrip(), file=sys.stderr)
