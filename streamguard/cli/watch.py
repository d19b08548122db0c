"""Showing a running guard: a live view on a terminal, and plain log lines elsewhere."""

import logging
import math
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streamguard.cli.output import status_text
from streamguard.core.text import counted
from streamguard.live.metrics import clock_offsets, lag_seconds, problems
from streamguard.live.service import Service
from streamguard.store.status import status_of

log = logging.getLogger("streamguard")
_SUMMARY_SECONDS = 60
_POLL_SECONDS = 0.25


@contextmanager
def watching(service: Service) -> Iterator[None]:
    with ExitStack() as stack:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live
            from rich.text import Text

            view = Live(
                console=Console(stderr=True),
                get_renderable=lambda: Text(_view(service)),
                refresh_per_second=2,
                redirect_stdout=False,
            )
            stack.enter_context(view)
        handler = logging.StreamHandler(sys.stderr)  # The view has redirected it to above itself.
        formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        formatter.converter = time.gmtime
        handler.setFormatter(formatter)
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        stack.callback(log.removeHandler, handler)
        ended = threading.Event()
        news = threading.Thread(target=_log_news, args=(service, ended), name="streamguard-news")
        news.start()
        stack.callback(news.join)
        stack.callback(ended.set)
        yield


def _log_news(service: Service, ended: threading.Event) -> None:
    """Log each fold, rejected message and change of health, and now and then a summary."""
    while service.pipeline is None:
        if ended.wait(0.01):
            return
    seen, summarised_at, last = service.opened_at, time.monotonic(), False
    all_ignored = seen.ledger().ignored
    warned_at, warned_of = -math.inf, all_ignored
    unhealthy: set[str] = set()
    while not last:
        last = ended.wait(_POLL_SECONDS)
        found = problems(service)
        found.pop("disconnected", None)  # The service says that itself.
        for cause in found.keys() - unhealthy:
            log.error("unhealthy (%s): %s", cause, found[cause])
        for cause in unhealthy - found.keys():
            log.info("recovered (%s)", cause)
        unhealthy = set(found)
        head = service.ingress.writer.head
        if head is not seen:
            before, now = (status_of(service.settings.store, each) for each in (seen, head))
            if now["folds"] > before["folds"]:
                first, final = before["folds"] + 1, now["folds"]
                which = f"fold {first}" if first == final else f"folds {first} to {final}"
                log.info("%s cleared, up to cutoff %s", which, now["last_cutoff"])
            if rejected := now["rejected_messages"] - before["rejected_messages"]:
                count, why = counted(rejected, "message"), service.pipeline.inbox.last_rejection
                log.warning("set aside %s in rejected_messages. The latest: %r", count, why)
            seen, all_ignored = head, head.ledger().ignored
        if last or time.monotonic() - warned_at > _SUMMARY_SECONDS:
            ignored = all_ignored - warned_of
            if ignored.keys() - {"closed", "standby"}:
                warned_at, warned_of = time.monotonic(), warned_of + ignored
                counts = ", ".join(f"{n:,} {why}" for why, n in ignored.items())
                log.warning("ignoring ticks: %s", counts)
        is_due = time.monotonic() - summarised_at > _SUMMARY_SECONDS
        if last or (is_due and not sys.stderr.isatty()):
            now, summarised_at = status_of(service.settings.store, head), time.monotonic()
            log.info(
                "%s%s ticks, %s samples, %s, watermark %s, lag %.1f s",
                *("stopped: " if last else "", f"{now['ticks']:,}", f"{now['samples']:,}"),
                *(counted(now["folds"], "fold"), now["watermark"] or "none", lag_seconds(service)),
            )


def _view(service: Service) -> str:
    if service.pipeline is None:
        return "starting"
    offsets = [f"{name} {offset:+.3f} s" for name, offset in clock_offsets(service).items()]
    live = {
        "health": "; ".join(problems(service).values())
        or f"ok, listening on {service.settings.broker}",
        "lag": f"{lag_seconds(service):.1f} s",
        "collectors' clocks": ", ".join(offsets) or "-",
    }
    status = status_of(service.settings.store, service.ingress.writer.head)
    return "".join(f"{name:<22} {value}\n" for name, value in live.items()) + status_text(
        status, narrow=shutil.get_terminal_size().columns < 120
    )
