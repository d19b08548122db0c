"""A running guard's vital signs, for Prometheus and for a health check."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streamguard.core.errors import InputError
from streamguard.core.times import SECOND
from streamguard.live.health import CAUSES
from streamguard.live.service import Service

log = logging.getLogger("streamguard")
_STALLED_SECONDS = 60


def lag_seconds(service: Service) -> float:
    """How long the oldest message that readers cannot yet see has been waiting."""
    since = service.pipeline.uncommitted_since if service.pipeline else None
    return 0.0 if since is None else max(time.time_ns() - since, 0) / SECOND


def clock_offsets(service: Service) -> dict[str, float]:
    offsets = dict(service.pipeline.inbox.clock_offsets) if service.pipeline else {}
    return {source: offset / SECOND for source, offset in offsets.items()}


def problems(service: Service) -> dict[str, str]:
    """What is wrong, by its name among `CAUSES`."""
    settings, found = service.settings, {}
    if not service.ready.is_set():
        found["disconnected"] = f"not connected to {settings.broker}"
    if service.health is None:
        return found
    if lag_seconds(service) > _STALLED_SECONDS + 5 * settings.commit_seconds:
        found["commits_stalled"] = f"nothing has been committed for {lag_seconds(service):.0f} s"
    # One that outlasts the time between folds falls ever further behind, unless it may skip some.
    every = service.ingress.spec.walk_forward.every / SECOND
    allowed = service.retrain_seconds if settings.latest_only else every
    for trigger in service.triggers:
        if trigger.failures:
            attempts = f"attempts: {trigger.failures}"
            found["retrain_failing"] = (
                f"{trigger.name} is failing ({attempts}): {trigger.last_error}"
            )
        if (busy := trigger.busy_seconds) > allowed:
            found["retrain_overrun"] = (
                f"{trigger.name} has run for {busy:.0f} s, over {allowed:g} s"
            )
    if damaged := list(service.ingress.writer.damaged.values()):
        found["store_damaged"] = damaged[0]
    return found | service.health.problems


class _Collector:
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        yield _family("connected", "1 while subscribed to the broker", service.ready.is_set())
        yield _family("reconnections_total", "Connections lost", service.reconnections)
        yield _family("lag_seconds", "Age of the oldest uncommitted message", lag_seconds(service))
        offsets = {(name,): offset for name, offset in clock_offsets(service).items()}
        yield _family("clock_offset_seconds", "A collector's clock less ours", offsets, "source")
        failures = {(t.name,): t.failures for t in service.triggers}
        yield _family("retrain_failures", "Failures in a row", failures, "consumer")
        folds = {(t.name,): t.delivered for t in service.triggers}
        yield _family("retrain_fold", "The last fold delivered since the start", folds, "consumer")
        busy = {(t.name,): t.busy_seconds for t in service.triggers}
        yield _family("retrain_running_seconds", "Of the delivery under way", busy, "consumer")
        found = problems(service)
        causes = {(cause,): cause in found for cause in CAUSES}
        yield _family("unhealthy", "1 while /health fails for this cause", causes, "cause")
        if (health := service.health) is None:
            return
        yield _family("silence_seconds", "Since a tick was accepted", health.silence_seconds)
        dead = {(name,): 1 for name in health.dead_symbols}
        yield _family("symbol_dead", "1 while no tick of it is accepted", dead, "symbol")
        broken = {(name,): 1 for name in health.broken_books}
        yield _family("book_broken", "1 while it needs a snapshot", broken, "symbol")
        head = service.ingress.writer.head
        ledger = head.ledger()
        if ledger.folds.watermark is not None:
            yield _family("watermark_seconds", "Since the epoch", ledger.folds.watermark / SECOND)
        yield _family("snapshot", "The latest commit", head.commit.snapshot)
        yield _family("folds_total", "Folds cleared", ledger.folds.count)
        yield _family("rejected_messages_total", "Messages set aside", ledger.inbox.rejected)
        yield _family("waiting_samples", "Samples that lack a feature", ledger.waiting.count)
        roles = {
            (name, role): len({symbol for symbol, _ in streams})
            for name, own in ledger.inbox.collectors.items()
            for role, streams in (("active", own.active - own.yielded), ("standby", own.standby))
        }
        yield _family("collector_symbols", "Symbols in each role", roles, "source", "role")
        symbols = ledger.symbols.items()
        clocks = {(name,): s.clock / SECOND for name, s in symbols if s.clock is not None}
        yield _family("clock_seconds", "Time of the latest valid quote", clocks, "symbol")
        ticks = {(name,): s.quotes + s.trades for name, s in symbols}
        yield _family("ticks_total", "Ticks stored", ticks, "symbol")
        open_labels = {(name,): s.open_labels for name, s in symbols}
        yield _family("open_labels", "Labels in the engine", open_labels, "symbol")
        ignored = {(name, reason): n for name, s in symbols for reason, n in s.ignored.items()}
        yield _family("ignored_ticks_total", "Ticks ignored", ignored, "symbol", "reason")
        gaps = {(name, cause): n for name, s in symbols for cause, n in s.gaps.items()}
        yield _family("gaps_total", "Gaps", gaps, "symbol", "cause")
        for name, of in (("duplicate_ticks_total", "duplicates"), ("lost_ticks_total", "lost")):
            counts = {(source,): getattr(s, of) for source, s in ledger.sources.items()}
            yield _family(name, "As a source's numbers show", counts, "source")


def _family(name: str, text: str, values: Any, *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"streamguard_{name}", text, labels=labels)
    for key, value in (values if labels else {(): values}).items():
        family.add_metric(key, float(value))
    return family


@contextmanager
def serving_metrics(service: Service, host: str, port: int) -> Iterator[None]:
    """Answer /metrics and /health on a thread."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, kind, body = 404, "text/plain; charset=utf-8", b"try /metrics or /health\n"
            if self.path.partition("?")[0] == "/metrics":
                status, kind, body = 200, CONTENT_TYPE_LATEST, generate_latest(_Collector(service))
            elif self.path == "/health":
                found = problems(service).values()
                status, body = 503 if found else 200, "\n".join([*(found or ["ok"]), ""]).encode()
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise InputError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="streamguard-metrics", daemon=True).start()
    try:
        log.info("metrics on http://%s:%d/metrics", host, server.server_port)
        yield
    finally:
        server.shutdown()
        server.server_close()
