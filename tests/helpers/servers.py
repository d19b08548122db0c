"""Real processes for the live tests: mosquitto, and `streamguard run`."""

import getpass
import json
import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import paho.mqtt.client as mqtt
from support import COMMAND, SPEC, eventually, free_port, need_program

import streamguard as sg
from streamguard.live.broker import Broker
from streamguard.live.service import Service, Settings
from streamguard.store.head import read_head


class Mosquitto:
    def __init__(self, folder, settings="allow_anonymous true\nmax_queued_messages 0\n"):
        self.port, self.folder = free_port(), folder
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.config = folder / f"mosquitto-{self.port}.conf"
        self.config.write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n{settings}"
        )
        self.process = None

    def start(self):
        command = [need_program("mosquitto", "mosquitto"), "-c", self.config]
        self.process = subprocess.Popen(
            command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )
        eventually(self._listening)
        return self

    def _listening(self):
        assert self.process.poll() is None, "mosquitto has exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self):
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        return client

    def send(self, *payloads, topic="ticks/test", retain=False):
        """Publish as any MQTT client would."""
        client = self.client()
        for payload in payloads:
            data = payload if isinstance(payload, bytes) else json.dumps(payload)
            client.publish(topic, data, qos=1, retain=retain).wait_for_publish(30)
        client.disconnect()
        client.loop_stop()

    def listen(self, topic):
        """A list that fills with the JSON of each message."""
        heard, subscribed, client = [], [], self.client()
        client.on_message = lambda _, __, message: heard.append(json.loads(message.payload))
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.subscribe(topic, 1)
        eventually(lambda: subscribed)
        return heard


class InProcess:
    """A guard on a thread, which starts far sooner than a process."""

    def __init__(self, store, url, spec=SPEC, **settings):
        spec = sg.Spec.from_dict(spec)
        self.service = Service(
            Settings(store, Broker.at(url), spec, commit_seconds=0.1, **settings)
        )
        self._thread = ThreadPoolExecutor(1)
        self.outcome = self._thread.submit(self.service.run)

    def until(self, condition):
        eventually(lambda: (self.outcome.done() and self.outcome.result()) or condition())
        return self

    def ready(self):
        return self.until(self.service.ready.is_set)

    def until_ticks(self, count):
        return self.until(lambda: self.service.ingress.writer.head.commit.ticks >= count)

    def stop(self):
        self.kill()
        self.outcome.result()

    def kill(self):
        self.service.stop()
        self._thread.shutdown()


class Running:
    """One `streamguard run`."""

    def __init__(self, store, url, *options, command=COMMAND, env=None, **popen):
        self.store = store
        self.log_path = store.with_name(f"{store.name}-{os.urandom(4).hex()}.log")
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [
                    *command,
                    "run",
                    store,
                    "--broker",
                    url,
                    "--commit-every",
                    "200ms",
                    *map(str, options),
                ],
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
                **popen,
            )

    @property
    def log(self):
        return self.log_path.read_text()

    def until(self, condition):
        def checked():
            assert self.process.poll() is None, self.log
            return condition()

        eventually(checked)
        return self

    def ready(self):
        return self.until(lambda: "listening" in self.log)

    def until_ticks(self, count):
        return self.until(lambda: read_head(self.store).commit.ticks >= count)

    def get(self, page):
        """The status and text of /health or /metrics."""
        address = re.search(r"metrics on (http://127.0.0.1:\d+)", self.log)[1]
        try:
            response = urllib.request.urlopen(address + page)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log
        assert "Traceback" not in self.log, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()
