"""The compose file's own commands and broker settings, run without a container."""

import getpass
import os
import subprocess
import sys
from pathlib import Path

import yaml
from support import ROOT, eventually, free_port, need_program

import streamguard as sg

DOCKER = ROOT / "docker"


def test_the_compose_stack_works_natively(tmp_path, started):
    folders = {Path(need_program(p, "mosquitto")).parent for p in ("mosquitto", "mosquitto_passwd")}
    search_path = os.pathsep.join(
        map(str, [Path(sys.executable).parent, *folders, os.environ["PATH"]])
    )
    port, user = free_port(), getpass.getuser()
    outside = {
        " /data": f" {tmp_path}",
        "/mosquitto/data": f"{tmp_path}/broker",
        "/mosquitto/config": str(tmp_path),
        "/run/secrets": str(tmp_path),
        "/app": str(DOCKER),
        "broker:1883": f"127.0.0.1:{port}",
        "1883 0.0.0.0": f"{port} 127.0.0.1",
        "9464": str(free_port()),
        "user mosquitto": f"user {user}",
        "-R mosquitto": f"-R {user}",
    }

    def native(name):
        text = (DOCKER / name).read_text()
        for inside, here in outside.items():
            text = text.replace(inside, here)
        return text

    (tmp_path / "broker").mkdir()
    (tmp_path / "mqtt_password").write_text("hunter2")
    for name in ("mosquitto.conf", "start-broker.sh"):
        (tmp_path / name).write_text(native(name))
    services = yaml.safe_load(native("compose.yaml"))["services"]
    for name, service in services.items():
        environment = os.environ | {"PATH": search_path} | service.get("environment", {})
        with (tmp_path / f"{name}.log").open("w") as log:
            started(subprocess.Popen(service["command"], env=environment, stdout=log, stderr=log))
        if check := service.get("healthcheck"):
            probe = {"args": check["test"][1:], "env": environment, "capture_output": True}
            eventually(lambda probe=probe: subprocess.run(**probe).returncode == 0)
    eventually(lambda: "rows, slopes" in (tmp_path / "retrainer.log").read_text())
    assert sg.open(tmp_path / "store").status()["sources"]["simulator"]["lost"] == 0
    with sg.Publisher(f"mqtt://127.0.0.1:{port}", "anonymous") as stranger:
        eventually(lambda: "refused" in stranger.outbox.problem)


def test_the_image_copies_what_exists_and_drops_root():
    lines = [line.split() for line in (DOCKER / "Dockerfile").read_text().splitlines()]
    sources = [word for words in lines if words[0] == "COPY" for word in words[1:-1]]
    assert sources and all((ROOT / source).exists() for source in sources)
    assert [words[1] for words in lines if words[0] == "USER"] == ["guard"]
