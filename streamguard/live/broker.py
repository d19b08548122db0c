"""Where a broker is and how to sign in to it, and the topics that streamguard uses there."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import aiomqtt

from streamguard.core.errors import InputError

TICKS = "ticks/#"
RETRAINS = "streamguard/retrain"
FEATURES = "streamguard/features"
CONFIRMATIONS = "streamguard/confirm"
MARKS = "streamguard/mark"
ENVIRONMENT = "STREAMGUARD_MQTT_"


def topic(prefix: str, name: str) -> str:
    """A topic that ends in a user's text, which stays one level and no wildcard."""
    return f"{prefix}/{quote(name, safe='')}"


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = field(default=None, repr=False)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"

    def client(self, **options: Any) -> aiomqtt.Client:
        secrets: Any = {"username": self.username, "password": self.password}
        return aiomqtt.Client(self.host, self.port, tls_context=self.tls, **secrets, **options)

    @classmethod
    def at(cls, url: "str | Broker") -> "Broker":
        """From mqtt://[USER@]HOST[:PORT] or mqtts://..., and the STREAMGUARD_MQTT_* variables."""
        if isinstance(url, Broker):
            return url
        # No message repeats the URL, since it may hold a password.
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            parts, port = urlsplit(""), None
        if parts.password is not None:
            raise InputError(
                "a password in the broker's URL is visible to every user of this machine. "
                f"Put it in {ENVIRONMENT}PASSWORD, or in a file named by {ENVIRONMENT}PASSWORD_FILE"
            )
        if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname or port == 0:
            raise InputError("write the broker as mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS")
        username = unquote(parts.username) if parts.username else _setting("USERNAME")
        password = _secret("PASSWORD")
        if password is not None and username is None:
            raise InputError(f"a password is set, but no user. Set {ENVIRONMENT}USERNAME")
        if parts.scheme == "mqtt" and (_setting("CA_FILE") or _setting("CERT_FILE")):
            raise InputError("certificates are set, but the broker's URL is not mqtts://")
        tls = _tls() if parts.scheme == "mqtts" else None
        return cls(parts.hostname, port or (8883 if tls else 1883), username, password, tls)


def _setting(name: str) -> str | None:
    return os.environ.get(ENVIRONMENT + name) or None


def _secret(name: str) -> str | None:
    if (path := _setting(f"{name}_FILE")) is None:
        return _setting(name)
    try:
        return Path(path).read_text(encoding="utf-8").rstrip("\r\n")
    except (OSError, UnicodeDecodeError):
        raise InputError(f"{ENVIRONMENT}{name}_FILE: cannot read {path} as text") from None


def _tls() -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=_setting("CA_FILE"))
        if certificate := _setting("CERT_FILE"):
            password = _secret("KEY_PASSWORD") or ""
            context.load_cert_chain(certificate, _setting("KEY_FILE"), password)
    except OSError as error:
        raise InputError(
            f"cannot load {ENVIRONMENT}CA_FILE, CERT_FILE or KEY_FILE: {error}"
        ) from None
    return context
