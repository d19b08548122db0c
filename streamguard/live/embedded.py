"""A broker on loopback for trying things out. It keeps nothing across a restart."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amqtt.broker import Broker as AmqttBroker

from streamguard.live.broker import Broker

_HOST = "127.0.0.1"


def _free_port(preferred: int) -> int:
    with suppress(OSError), socket.create_server((_HOST, preferred)) as listener:
        return int(listener.getsockname()[1])
    return _free_port(0)


@contextmanager
def embedded_broker(preferred_port: int = 1883) -> Iterator[Broker]:
    """Run a broker on a thread of its own, on another port if the preferred one is taken."""
    for chatty in ("amqtt", "transitions"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    port = _free_port(preferred_port)
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"{_HOST}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }

    async def start() -> AmqttBroker:
        broker = AmqttBroker(config)
        await broker.start()
        return broker

    async def stop(broker: AmqttBroker) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), 2)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if others:
            await asyncio.wait(others, timeout=1)

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # amqtt reports each client that leaves abruptly.
    thread = threading.Thread(target=loop.run_forever, name="streamguard-broker", daemon=True)
    thread.start()
    running = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield Broker(_HOST, port)
    finally:
        asyncio.run_coroutine_threadsafe(stop(running), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
