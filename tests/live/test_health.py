"""Health, retrains that misbehave, and the files under deploy/."""

import io
import json
import re
import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest
import yaml
from support import (
    ROOT,
    SPEC,
    START,
    S,
    eventually,
    make_store,
    need_program,
    quote,
    steady,
    table,
    write_spec,
)

import streamguard as sg
from streamguard.guard.admission import LIVE
from streamguard.guard.guard import open_ingress
from streamguard.live import triggers
from streamguard.live.health import CAUSES, DataHealth

DEPLOY = ROOT / "deploy"


@pytest.fixture
def watch(path):
    """Plays ticks second by second, and gives the problems at the end."""

    def play(ticks, seconds, spec=SPEC, step=1):
        with closing(open_ingress(path, sg.Spec.from_dict(spec), unattended=True)) as ingress:
            health = DataHealth(ingress, "ticks/#", START)
            for now in range(START, START + seconds * S + 1, step * S):
                if due := [tick for tick in ticks if now - step * S < tick["time"] <= now]:
                    ingress.admit(sg.TickReader(time_unit="ns").read(table(due)), LIVE)
                ingress.drain()
                health.look(now)
            return health.problems

    return play


def crossed(start, stop, symbol="X"):
    return [tick | {"ask": 1.0} for tick in steady(start, stop, symbol)]


@pytest.mark.parametrize(
    ("ticks", "listed", "expected"),
    [
        (steady(0, 20) + steady(0, 3, "ENDED"), [], {}),
        (steady(0, 3) + steady(15, 20), ["X"], {}),
        (steady(0, 10), [], {"feed_dead": "10 s of trading time: none has come on ticks/#"}),
        (steady(0, 9.5) + crossed(10, 20), [], {"feed_dead": "20 crossed", "symbol_dead": "of X"}),
        (
            steady(0, 20) + crossed(0, 20, "Y"),
            [],
            {"symbol_dead": "for 5s: those that came were ignored: 40 crossed"},
        ),
        (steady(0, 20) + steady(0, 3, "Y"), ["Y"], {"symbol_dead": "no price has come"}),
        (steady(0, 20), ["Y"], {"symbol_dead": "of Y", "folds_stuck": "until Y has had a tick"}),
    ],
)
def test_a_dead_feed_or_symbol_is_named_with_its_cause(watch, ticks, listed, expected):
    found = watch(ticks, 20, SPEC | {"symbols": listed})
    assert found.keys() == expected.keys()
    assert all(text in found[cause] for cause, text in expected.items())


@pytest.mark.parametrize(("after_the_open", "is_dead"), [(-3600, False), (2, False), (4, True)])
def test_a_closed_market_is_not_a_dead_feed(path, after_the_open, is_dead):
    spec = SPEC | {"hours": {"timezone": "UTC", "open": "09:00", "close": "13:00"}}
    with closing(open_ingress(path, sg.Spec.from_dict(spec))) as ingress:
        health = DataHealth(ingress, "ticks/#", START + 2 * 86_400 * S - 2 * S)  # a Friday's close
        health.look(START + (5 * 86_400 - 4 * 3600 + after_the_open) * S)
    assert ("feed_dead" in health.problems) == is_dead


def test_samples_that_wait_for_an_input_are_stuck(watch):
    spec = SPEC | {"max_lag": "5s", "features": {"rate": {"kind": "external", "max_age": "1h"}}}
    found = watch(steady(0, 40), 40, spec, step=2)
    assert found.keys() == {"samples_stuck", "folds_stuck"} and "for rate" in found["samples_stuck"]


@pytest.mark.parametrize("has_gaps", [False, True])
def test_folds_are_stuck_while_every_sample_is_censored(watch, has_gaps):
    late = [quote(second, 100) for second in range(2, 90, 2)] * has_gaps
    ticks = [t for tick in late for t in (tick, tick | {"time": tick["time"] - 1_500_000_000})]
    found = watch(ticks or steady(0, 90), 88, SPEC | {"max_lag": "5s"}, step=2)
    assert list(found) == ["folds_stuck"] * has_gaps


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_health_has_a_page_a_metric_and_a_log_line_and_a_killed_guard_leaves_no_retrain(
    path, tmp_path, broker, run
):
    quick = SPEC | {"label": {"horizon": "1s", "max_gap": "2s"}, "walk_forward": {"every": "1s"}}
    spec, pids = write_spec(tmp_path / "spec.toml", quick), tmp_path / "pids"
    hanging = f"sleep 1000 & echo $$ $! > {pids}; wait"
    guard = run("--spec", spec, "--metrics-port", 0, "--on-retrain", hanging)
    guard.until(lambda: "unhealthy (feed_dead): no tick has been accepted" in guard.log)
    assert guard.get("/health")[0] == 503 and "broker's ACL" in guard.get("/health")[1]
    with sg.Publisher(broker.url, "feed") as publisher:
        guard.until(lambda: publisher.quote("X", 1, 1) or guard.get("/health") == (200, "ok\n"))
        guard.until(lambda: publisher.quote("X", 1, 1) or "(retrain_overrun)" in guard.log)
    assert "recovered (feed_dead)" in guard.log
    metrics = guard.get("/metrics")[1]
    assert 'streamguard_unhealthy{cause="retrain_overrun"} 1' in metrics
    for name in re.findall(r"expr: .*?(streamguard_\w+)", (DEPLOY / "alerts.yml").read_text()):
        assert f"# TYPE {name} " in metrics
    guard.until(lambda: pids.exists() and pids.read_text()).kill()
    eventually(lambda: not any(map(is_alive, pids.read_text().split())))


@pytest.fixture
def fold(path):
    return make_store(path, steady(0, 40)).fold(1)


def test_a_retrain_is_ended_at_its_limit(fold, tmp_path):
    command = f"sleep 1000 & echo $! > {tmp_path / 'pid'}; wait"
    with pytest.raises(sg.StreamguardError, match=r"ended at its limit of 0\.5 s"):
        triggers.run_command(command, 0.5, fold, threading.Event())
    eventually(lambda: not is_alive((tmp_path / "pid").read_text()))


def test_a_retrain_runs_with_thousands_of_symbols_behind(fold, tmp_path):
    fold.behind = [f"{n:040}" for n in range(6000)]
    command = f'cp "$STREAMGUARD_BEHIND_FILE" {tmp_path}/$STREAMGUARD_BEHIND_COUNT'
    triggers.run_command(command, 60, fold, threading.Event())
    assert json.loads((tmp_path / "6000").read_text()) == fold.behind


def test_output_with_no_newline_is_passed_on_in_pieces(capsys):
    triggers._relay(io.BytesIO(b"x" * 100_000))
    lines = capsys.readouterr().err.split()
    assert sum(map(len, lines)) == 100_000 and max(map(len, lines)) <= 8192


def test_promtool_accepts_the_rules_and_each_cause_fires_its_own(tmp_path):
    promtool, file = need_program("promtool", "prometheus"), DEPLOY / "alerts.yml"
    rules = yaml.safe_load(file.read_text())["groups"][0]["rules"]
    tests = []
    for cause in CAUSES:
        [rule] = [rule for rule in rules if f'"{cause}"' in rule["expr"]]
        alert = {
            "exp_labels": rule["labels"] | {"cause": cause},
            "exp_annotations": rule["annotations"],
        }
        series = {"series": f'streamguard_unhealthy{{cause="{cause}"}}', "values": "0x9 1x9"}
        checks = [
            {"eval_time": minute, "alertname": rule["alert"], "exp_alerts": alerts}
            for minute, alerts in (("9m", []), ("18m", [alert]))
        ]
        tests.append({"interval": "1m", "input_series": [series], "alert_rule_test": checks})
    (tmp_path / "test.yml").write_text(yaml.dump({"rule_files": [str(file)], "tests": tests}))
    subprocess.run([promtool, "check", "rules", file], check=True)
    subprocess.run([promtool, "test", "rules", tmp_path / "test.yml"], check=True)


def test_systemd_accepts_the_unit(tmp_path):
    program, unit = need_program("systemd-analyze", "systemd"), tmp_path / "streamguard.service"
    text = (
        (DEPLOY / unit.name).read_text().replace("/opt/streamguard/bin/streamguard", sys.executable)
    )

    def complaints(contents):
        unit.write_text(contents)
        done = subprocess.run([program, "verify", unit], capture_output=True, text=True)
        return [line for line in done.stderr.splitlines() if unit.name in line], done.returncode

    assert complaints(text) == ([], 0)
    assert complaints(text.replace("KillMode=mixed", "KillMode=muddled"))[0]
