"""Commands that talk to a broker."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamguard.cli import options
from streamguard.core.errors import InputError

if TYPE_CHECKING:
    from streamguard.ticks.reader import TickReader

_BROKER_HELP = "mqtt://HOST:PORT or mqtts://HOST:PORT"


def run(
    store: options.StorePath,
    broker: Annotated[str, Option(help=f"{_BROKER_HELP}, or embedded for one on loopback.")],
    spec: options.SpecPath = None,
    on_retrain: Annotated[
        str | None, Option(metavar="COMMAND", help="A shell command to run for each cleared fold.")
    ] = None,
    retrain_timeout: Annotated[
        str | None,
        Option(help="When to end that command. The default is 1h, or the time between folds."),
    ] = None,
    first_fold: Annotated[
        int | None, Option(min=1, help="Where new triggers start. The default is the latest fold.")
    ] = None,
    latest_only: Annotated[
        bool, Option("--latest-only", help="After downtime, deliver only the latest fold.")
    ] = False,
    topic: Annotated[str, Option(help="Where ticks arrive.")] = "ticks/#",
    retrain_topic: Annotated[
        str, Option(help='Where folds are announced, or "" for nowhere.')
    ] = "streamguard/retrain",
    features_topic: Annotated[
        str, Option(help='Under which features are served, or "" for nowhere.')
    ] = "streamguard/features",
    client_id: Annotated[
        str | None, Option(help="Names the MQTT session. The store remembers it.")
    ] = None,
    commit_every: Annotated[str, Option(help="The time between snapshots.")] = "1s",
    metrics_port: Annotated[
        int | None, Option(min=0, max=65535, help="Serve /metrics and /health on this port.")
    ] = None,
    metrics_host: Annotated[str, Option(help="The address to serve them on.")] = "127.0.0.1",
) -> None:
    """Take ticks from a broker until stopped. Makes the store if there is none."""
    import signal

    from streamguard.cli.watch import watching
    from streamguard.core.times import SECOND, Duration
    from streamguard.live.broker import Broker
    from streamguard.live.metrics import serving_metrics
    from streamguard.live.service import Service, Settings

    chosen, commit_seconds = options.load_spec(spec), Duration(commit_every) / SECOND
    with ExitStack() as stack:
        if broker == "embedded":
            from streamguard.live.embedded import embedded_broker

            address = stack.enter_context(embedded_broker())
        else:
            address = Broker.at(broker)
        retrains = (on_retrain, first_fold, latest_only, retrain_topic)
        settings = Settings(
            store, address, chosen, topic, client_id, *retrains, features_topic, commit_seconds
        )
        limit = None if retrain_timeout is None else Duration(retrain_timeout) / SECOND
        service = Service(replace(settings, mqtt5=broker != "embedded", retrain_seconds=limit))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: service.stop())
        # The thread that reads the socket gives up the GIL for each packet, and by default would
        # wait 5 ms to get it back.
        sys.setswitchinterval(0.0005)
        stack.enter_context(watching(service))
        try:
            if metrics_port is None:
                service.run()
            else:
                service.run(lambda: serving_metrics(service, metrics_host, metrics_port))
        except OSError as error:
            raise InputError(
                f"cannot write to {store}: {error.strerror or error}. "
                "No acknowledged tick is lost; make room, and run again"
            ) from None


@options.reads_files
def publish(
    files: options.Files,
    broker: Annotated[str, Option(help=_BROKER_HELP)],
    speed: Annotated[str, Option(metavar="N|max", help="Times as fast as the ticks came.")] = "max",
    wait: Annotated[
        str, Option(help="How long to wait for a silent guard. With 0s, ticks can be lost unseen.")
    ] = "15s",
    topic_prefix: Annotated[str, Option(help="The topic's first levels.")] = "ticks",
    message_bytes: Annotated[int, Option(help="The largest message to send.")] = 120_000,
    *,
    reader: "TickReader",
) -> None:
    """Send tick files to a broker with their own times, and wait for a guard to commit them."""
    from streamguard.cli.output import progress_bar
    from streamguard.core.text import counted
    from streamguard.core.times import SECOND, Duration
    from streamguard.live.broker import Broker
    from streamguard.live.publish_files import publish
    from streamguard.sources.tick_file import find_files

    pace, patience, address = parse_speed(speed), Duration(wait) / SECOND, Broker.at(broker)
    found = find_files(files, reader)
    with progress_bar("publishing") as progress:
        result = publish(found, address, pace, patience, topic_prefix, progress, message_bytes)
    outcome = "No guard was waited for, so check that its store has them."
    if result.in_store is not None:
        outcome = f"The guard has committed them, and its store has {result.in_store:,} in all."
    print(f"Published {counted(result.ticks, 'tick')} to {address}. {outcome}")


def parse_speed(text: str) -> float | None:
    try:
        if text == "max" or 1e-3 <= float(text) <= 1e9:
            return None if text == "max" else float(text)
    except ValueError:
        pass
    raise InputError(f"--speed takes a number from 0.001 up, or max, not {text!r}")
