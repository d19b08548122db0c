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

from streamguard.core.errors import StreamguardError, option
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
_BEHIND_BYTES = 32_000  # Linux starts no program that has a variable of over 128 KiB.
_LINE_BYTES = 8192
# It leads the command's process group, and ends that group when the guard's death closes its input.
_WATCHDOG = 'trap "" TERM HUP; read _; kill -s KILL 0'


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
        self.last_error = ""
        self.delivered = 0  # the last fold
        self._busy_since: float | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, name=f"streamguard-{name}")

    @property
    def busy_seconds(self) -> float:
        """How long the delivery that is under way has taken."""
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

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
                self.failures, self.last_error = self.failures + 1, str(error)
                is_bug = not isinstance(error, StreamguardError | OSError)
                log.warning("%s: %s. Retrying in %g s", self.name, error, pause, exc_info=is_bug)
                self._stopping.wait(pause)

    def _deliver_until_stopped(self) -> None:
        with closing(self._retrains.polls()) as polls:
            for fold in polls:
                if fold is not None:
                    self._busy_since = time.monotonic()
                    try:
                        self._deliver(fold, self._stopping)
                    finally:
                        self._busy_since = None
                    fold.done()
                    self.failures, self.delivered = 0, fold.number
                if self._stopping.wait(_POLL_SECONDS if fold is None else 0):
                    return


def announcement(fold: Fold) -> dict[str, Any]:
    """What every trigger says about a fold."""
    return {
        "store": str(fold.store_path),
        "fold": fold.number,
        "train_start": fold.short_certificate["train_start"],
        "cutoff": format_time(parse_time(fold.cutoff)),
        "test_start": format_time(parse_time(fold.test_start)),
        "behind": fold.behind,
        "certificate": fold.short_certificate,
    }


def run_command(command: str, limit_seconds: float, fold: Fold, stopping: threading.Event) -> None:
    """Run the user's shell command. Values reach it through the environment alone."""
    folder = fold.store_path / EXPORTS
    folder.mkdir(exist_ok=True)
    path = folder / f"fold-{fold.number:06}.parquet"
    path.unlink(missing_ok=True)  # A command that failed may have changed it.
    certified = Store(fold.store_path).export(path, fold=fold.number)
    for old in [*sorted(folder.glob("fold-*.parquet"))[:-_KEPT_EXPORTS], *folder.glob(".*.draft")]:
        if old != path:
            old.unlink()
    told = announcement(fold)
    certificate = path.with_name("certificate.json")
    certificate.write_bytes(msgspec.json.encode(certified))
    environment = {key: os.environ[key] for key in os.environ if not key.startswith(ENVIRONMENT)}
    for key in ("store", "fold", "train_start", "cutoff", "test_start"):
        environment[f"STREAMGUARD_{key.upper()}"] = str(told[key] or "")
    behind, listed = path.with_name("behind.json"), fold.behind
    behind.write_bytes(msgspec.json.encode(listed))
    while len(msgspec.json.encode(listed)) > _BEHIND_BYTES:
        listed = listed[: len(listed) * 3 // 4]
    environment |= {
        "STREAMGUARD_BEHIND": msgspec.json.encode(listed).decode(),
        "STREAMGUARD_BEHIND_COUNT": str(len(fold.behind)),
        "STREAMGUARD_BEHIND_FILE": str(behind),
        "STREAMGUARD_TRAINING_SET": str(path),
        "STREAMGUARD_CERTIFICATE": str(certificate),
    }
    if problem := _run(command, environment, limit_seconds, stopping):
        raise StreamguardError(f"the command for fold {fold.number} {problem}")
    log.info("retrained on fold %d", fold.number)


def _run(
    command: str, environment: dict[str, str], limit_seconds: float, stopping: threading.Event
) -> str | None:
    """What went wrong, if anything did."""
    # On a terminal, the live view would draw over what the command wrote there itself.
    output = subprocess.PIPE if sys.stderr.isatty() else None
    with subprocess.Popen(
        _WATCHDOG, shell=True, stdin=subprocess.PIPE, process_group=0
    ) as watchdog:
        process = subprocess.Popen(
            command,
            shell=True,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output and subprocess.STDOUT,
            process_group=watchdog.pid,
        )
        if process.stdout is not None:
            threading.Thread(target=_relay, args=(process.stdout,), daemon=True).start()
        deadline = time.monotonic() + limit_seconds
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(_POLL_SECONDS)
                watchdog.kill()  # What the command has left running, such as a server, may stay.
                return f"exited with status {status}" if status else None
            if stopping.is_set():
                deadline = min(deadline, time.monotonic() + _SECONDS_TO_FINISH)
        os.killpg(watchdog.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
    process.wait()
    return f"was ended at its limit of {limit_seconds:g} s. {option('retrain_timeout')} sets that"


def _relay(output: IO[bytes]) -> None:
    with output:
        while line := output.readline(_LINE_BYTES):
            print(line.decode(errors="replace").rstrip(), file=sys.stderr)
