"""One connection of the guard to its broker.

aiomqtt acknowledges each message as it arrives and does not say whether the broker kept our
session. Both need the paho client underneath it, and this is the only file that reaches for that.
"""

import asyncio
import errno
from collections.abc import Callable
from typing import Any

import aiomqtt
import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from streamguard.live.broker import Broker

_NEVER_EXPIRES = 0xFFFF_FFFF
# Unacknowledged messages that the broker may send, so that one fsync covers many.
_RECEIVE_MAXIMUM = 4096
Receiver = Callable[["Connection", mqtt.MQTTMessage], None]


def on_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """aiomqtt may ask to write to a socket that has just closed. The loss is reported anyway."""
    if getattr(context.get("exception"), "errno", None) != errno.EBADF:
        loop.default_exception_handler(context)


class Connection:
    def __init__(self, broker: Broker, client_id: str, mqtt5: bool, on_message: Receiver) -> None:
        session: dict[str, Any] = {"clean_session": False}
        if mqtt5:
            properties = Properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval = _NEVER_EXPIRES
            properties.ReceiveMaximum = _RECEIVE_MAXIMUM
            protocol = aiomqtt.ProtocolVersion.V5
            session = {"protocol": protocol, "clean_start": False, "properties": properties}
        self.client = broker.client(identifier=client_id, keepalive=30, **session)
        self.session_present = False
        self._largest_packet = 1 << 28
        self._paho = paho = self.client._client
        paho.disable_logger()  # It formats a line for each packet.
        paho.manual_ack_set(True)
        paho.on_message = lambda _, __, message: on_message(self, message)
        connected: Any = paho.on_connect

        def on_connect(client: Any, data: Any, flags: mqtt.ConnectFlags, *rest: Any) -> None:
            self.session_present = flags.session_present
            self._largest_packet = getattr(rest[-1], "MaximumPacketSize", self._largest_packet)
            connected(client, data, flags, *rest)

        paho.on_connect = on_connect

    def acknowledge(self, packet_ids: list[int]) -> None:
        if self._paho.is_connected():
            for packet_id in packet_ids:
                self._paho.ack(packet_id, 1)

    def fits(self, topic: str, payload: bytes) -> bool:
        """A broker drops the connection that sends it a packet over its limit."""
        return len(topic.encode()) + len(payload) + 16 <= self._largest_packet

    def send(self, topic: str, payload: bytes, qos: int = 0) -> None:
        """Publish without waiting. It is dropped if the broker is not keeping up."""
        has_room = len(self._paho._out_packet) < 8 * _RECEIVE_MAXIMUM
        if self._paho.is_connected() and has_room and self.fits(topic, payload):
            self._paho.publish(topic, payload, qos)

    async def until_lost(self) -> None:
        """Raises `aiomqtt.MqttError` when the connection ends."""
        async for _ in self.client.messages:  # None comes: `on_message` takes them all.
            await asyncio.sleep(0)
