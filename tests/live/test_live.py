"""`run`, `publish` and `Publisher`, through a real mosquitto."""

import asyncio
import json
import resource
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import Mosquitto, Running
from support import (
    ROOT,
    SPEC,
    START,
    S,
    cli,
    eventually,
    free_port,
    make_store,
    need_data,
    need_program,
    query,
    quote,
    random_ticks,
    samples,
    steady,
    table,
    write_spec,
)

import streamguard as sg
from streamguard.core.limits import MAX_MESSAGE_BYTES
from streamguard.core.times import parse_time
from streamguard.live.served_features import feature_messages
from streamguard.sources.simulation import simulate


@pytest.fixture
def spec(tmp_path):
    return ["--spec", write_spec(tmp_path / "spec.toml", SPEC)]


def numbered(*numbers):
    return [quote(n, 100, source="feed", source_seq=n) for n in numbers]


def send(broker, ticks):
    for start in range(0, len(ticks), 100):
        broker.send(ticks[start : start + 100])


def lines(file):
    return file.read_text().split() if file.exists() else []


def test_real_ticks_give_the_same_samples_live_as_from_files(path, tmp_path, broker, run):
    files = sorted(need_data("plain").glob("BAC_*"))
    spec = write_spec(
        tmp_path / "spec.toml",
        SPEC | {"label": SPEC["label"] | {"max_gap": "60s"}, "walk_forward": {}},
    )
    cli("ingest", tmp_path / "files", *files, "--spec", spec)
    guard = run("--spec", spec)
    assert "2,022,322 ticks" in cli("publish", *files, "--broker", broker.url).stdout
    guard.stop()
    everything = "FROM samples ORDER BY t0"
    live, from_files = sg.open(path), sg.open(tmp_path / "files")
    assert live.sql(everything) == from_files.sql(everything)
    folds = "SELECT * EXCLUDE (snapshot) FROM folds"
    assert live.sql(folds) == from_files.sql(folds) and len(live.folds()) == 38
    cli("export", path, "--fold", 20, "-o", tmp_path / "fold.parquet")
    cli("verify", path, tmp_path / "fold.parquet", "--replay")
    cli("verify", tmp_path / "files", "--replay")


def test_publishing_a_file_twice_changes_nothing(path, tmp_path, broker, run, spec):
    ticks, guard = random_ticks(1), run(*spec)
    pq.write_table(table(ticks), tmp_path / "ticks.parquet")
    for speed in ("max", 200):
        done = cli("publish", tmp_path / "ticks.parquet", "--broker", broker.url, "--speed", speed)
        assert f"its store has {len(ticks):,} in all" in done.stdout
    guard.stop()
    assert sg.open(path).status()["ticks"] == len(ticks)
    assert samples(path) == samples(make_store(tmp_path / "pushed", ticks))


@pytest.mark.parametrize("second", ["the grown file", "the trades alone"])
def test_publishing_behind_the_store_is_refused_and_changes_nothing(
    path, tmp_path, broker, run, spec, second
):
    ticks, guard = random_ticks(1, 20_000), run(*spec)
    trades = [tick for tick in ticks if "price" in tick]
    first = ticks[:9_000] if second == "the grown file" else [t for t in ticks if "bid" in t]
    pq.write_table(table(first), tmp_path / "first.parquet")
    older = steady(-10_000, 0, "Z")  # Its batches would go first, and are not behind.
    again = older + (ticks if second == "the grown file" else trades)
    pq.write_table(table(again), tmp_path / "2.parquet")
    cli("publish", tmp_path / "first.parquet", "--broker", broker.url)
    done = cli("publish", tmp_path / "2.parquet", "--broker", broker.url, status=2)
    assert "took 0 ticks" in done.stderr and "older than what the store has" in done.stderr
    guard.stop()
    assert sg.open(path).status()["ticks"] == len(first)
    assert samples(path) == samples(make_store(tmp_path / "pushed", first))


def test_what_was_published_can_be_read_at_once(path, tmp_path, broker, run, spec):
    ticks, guard = random_ticks(1, 20_000), run(*spec, "--commit-every", "1h")
    pq.write_table(table(ticks), tmp_path / "ticks.parquet")
    cli("publish", tmp_path / "ticks.parquet", "--broker", broker.url)
    assert samples(path) == samples(make_store(tmp_path / "pushed", ticks))
    guard.stop()


def test_publishing_a_new_symbol_behind_cleared_folds_is_refused(path, tmp_path, broker, run, spec):
    guard = run(*spec)
    for name, start in (("X", 0), ("old", 0), ("new", 95)):
        pq.write_table(table(steady(start, start + 100, name)), tmp_path / name)
    cli("publish", tmp_path / "X", "--broker", broker.url)
    done = cli("publish", tmp_path / "old", "--broker", broker.url, status=2)
    assert "took 0 ticks" in done.stderr and "would leave it out" in done.stderr
    guard.until(lambda: "would leave it out" in guard.log)
    cli("publish", tmp_path / "new", "--broker", broker.url)
    guard.stop()
    assert list(sg.open(path).status()["symbols"]) == ["X", "new"]


def test_status_names_a_live_symbol_that_cleared_folds_lack(path, tmp_path, broker, run, spec):
    guard = run(*spec)
    send(broker, steady(0, 100))
    guard.until_ticks(200)
    send(broker, steady(0, 100, "late") + steady(95, 100, "timely"))
    guard.until_ticks(410).stop()
    *other_notes, note = sg.open(path).status()["notes"]
    assert note.startswith("Folds up to 3 cleared before the first ticks of late came")
    assert "before late had" in cli("export", path, "--fold", 3, "-o", tmp_path / "3").stderr
    sg.rebuild(path, tmp_path / "new")
    assert sg.open(tmp_path / "new").status()["notes"] == other_notes
    assert query(tmp_path / "new", "FROM fold_train(1) WHERE symbol = 'late'")


def test_publishing_fails_with_no_guard_unless_none_is_waited_for(path, tmp_path, broker, run):
    pq.write_table(table(steady(0, 10)), tmp_path / "ticks.parquet")
    publish = ["publish", tmp_path / "ticks.parquet", "--broker", broker.url, "--wait"]
    assert "no guard confirmed 20 of them" in cli(*publish, "300ms", status=2).stderr
    run().stop()
    assert "No guard was waited for" in cli(*publish, "0s").stdout
    run().until_ticks(20).stop()


@pytest.mark.parametrize("is_behind", [True, False])
def test_more_files_than_the_buffer_holds_reach_a_stopped_guard_whole_or_not_at_all(
    path, tmp_path, broker, run, is_behind
):
    ticks = simulate(["X"], START, 2_600_000, 10_000)
    pq.write_table(ticks.slice(0, 1000), tmp_path / "first")
    pq.write_table(ticks.slice(0 if is_behind else 1000), tmp_path / "rest")
    guard = run()
    cli("publish", tmp_path / "first", "--broker", broker.url)
    guard.stop()
    publish = ["publish", tmp_path / "rest", "--broker", broker.url]
    assert "no guard confirmed" in cli(*publish, "--wait", "100ms", status=2).stderr
    guard = run()
    cli(*publish, status=2 * is_behind)
    guard.stop()
    assert sg.open(path).status()["ticks"] == (1000 if is_behind else len(ticks))


def test_the_log_counts_every_ignored_tick(path, broker, run):
    guard = run()
    broker.send(quote(60, 100), quote(1, 100))
    guard.until(lambda: "ignoring ticks: 1 late" in guard.log)
    broker.send(quote(2, 100), quote(3, 100))
    guard.until_ticks(4).stop()
    assert "ignoring ticks: 2 late" in guard.log


def test_repeats_holes_retained_and_bad_messages(path, broker, run):
    broker.send(quote(0, 100), retain=True)
    guard = run()
    broker.send(*numbered(1, 2, 2), b"{", b" " * (MAX_MESSAGE_BYTES + 1), *numbered(5))
    guard.until_ticks(3).stop()
    assert [row["source_seq"] for row in query(path, "FROM quotes ORDER BY seq")] == [1, 2, 5]
    assert [gap["lost"] for gap in query(path, "FROM gaps")] == [2]
    assert (sg.open(path).status()["duplicates"], len(query(path, "FROM rejected_messages"))) == (
        1,
        2,
    )


def test_a_far_future_stamp_does_not_make_the_next_tick_late(path, broker, run):
    guard, now = run(), (time.time_ns() - START) / S
    broker.send(*(quote(now + ahead, 100) for ahead in (-2, 3e7, 50, -1)))
    guard.until_ticks(4).stop()
    assert [row["reason"] for row in query(path, "FROM quotes ORDER BY seq")] == [
        None,
        "future",
        "future",
        None,
    ]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_around_the_journal_write_loses_and_doubles_nothing(path, broker, run, moment):
    """The ticks have no numbers, so this rests on late acknowledgement and the journal."""
    dying = f"""
import os
from streamguard.cli.main import main
from streamguard.store.journal import Journal
append = Journal.append
def dying(journal, messages):
    fatal = any(b"third" in message.payload for message in messages)
    if fatal and {moment == "before"}: os.kill(os.getpid(), 9)
    group = append(journal, messages)
    if fatal: os.kill(os.getpid(), 9)
    return group
Journal.append = dying
main()"""
    guard = run(command=[sys.executable, "-c", dying])
    broker.send(quote(1, 100), quote(2, 100), quote(3, 100, note="third"))
    assert guard.process.wait(30) == -9
    broker.send(quote(4, 100))
    run().until(lambda: query(path, "FROM quotes WHERE second(time) = 4")).stop()
    assert [row["time"] for row in query(path, "FROM quotes")] == [
        START + n * S for n in (1, 2, 3, 4)
    ]
    assert query(path, "FROM gaps") == []


def test_a_backlog_of_unstamped_ticks_is_a_gap(path, broker, run):
    tick, guard = {"symbol": "X", "bid": 1, "ask": 2}, run()
    broker.send(tick)
    guard.until_ticks(1).stop()
    broker.send(tick, tick)
    guard = run().until_ticks(3)
    broker.send(tick)
    guard.until_ticks(4).stop()
    assert [row["reason"] for row in query(path, "FROM quotes ORDER BY seq")] == [
        None,
        "backlog",
        "backlog",
        None,
    ]
    assert len(query(path, "FROM gaps")) == 1


@pytest.mark.parametrize("trouble", ["killed broker", "full queue"])
def test_a_publisher_makes_good_what_the_broker_loses(path, tmp_path, started, spec, trouble):
    broker = started(Mosquitto(tmp_path, "allow_anonymous true\nmax_queued_messages 3\n").start())
    ticks, guard = steady(0, 100), started(Running(path, broker.url, *spec)).ready()
    with sg.Publisher(broker.url, "feed", heartbeat=0.2) as publisher:
        publisher.send(ticks[:50])
        assert publisher.flush()
        guard.kill()
        for tick in ticks[50:150]:
            publisher.send([tick])
        eventually(lambda: publisher.outbox.all_with_broker)
        if trouble == "killed broker":
            broker.kill()
            broker.start()
        guard = started(Running(path, broker.url))
        for tick in ticks[150:]:
            publisher.quote(tick["symbol"], tick["bid"], tick["ask"], time=tick["time"])
        assert publisher.flush()
    guard.stop()
    assert samples(path) == samples(make_store(tmp_path / "pushed", ticks))
    assert sg.open(path).training_set().certificate["unnumbered_sources"] == []


def test_a_publishers_buffer_is_bounded_and_its_overflow_is_a_gap(path, broker, run):
    guard = run()
    with sg.Publisher(broker.url, "feed", buffer=10) as publisher:
        publisher.quote("X", 1, 2)
        assert publisher.flush()
        broker.kill()
        eventually(lambda: not publisher.outbox.connected)
        for _ in range(100):
            publisher.quote("X", 1, 2)
            assert publisher.outbox.held <= 10
        broker.start()
    guard.stop()
    [gap] = query(path, "FROM gaps")
    assert gap["lost"] >= 90 and gap["lost"] + sg.open(path).status()["ticks"] == 101


async def test_heartbeats_serve_features_and_clear_a_fold_in_a_quiet_market(
    path, tmp_path, broker, run
):
    quick = {
        "sampling": {"every": "100ms"},
        "label": {"horizon": "100ms"},
        "features": {
            "momentum": {"kind": "momentum", "window": "70ms"},
            "size": {"kind": "imbalance"},
        },
        "walk_forward": {"every": "500ms", "embargo": "1s"},
    }
    guard, served = run("--spec", write_spec(tmp_path / "quick.toml", quick)), []

    async def listen():
        async for sample in sg.live_features(broker.url, ["A/#"]):
            served.append({name: sample[name] for name in ("symbol", "momentum", "size")})
            served[-1]["t0"] = parse_time(sample["t0"])

    listening = asyncio.create_task(listen())
    await asyncio.sleep(0.5)
    async with sg.Publisher(broker.url, "feed", heartbeat=0.05) as publisher:
        for step in range(40):
            publisher.quote("A/#", 100 + step / 7, 101 + step / 7)
            publisher.trade("A/#", 100.5, 1, "buy")
            await asyncio.sleep(0.02)
        went_quiet = time.time_ns()
        fold = await asyncio.wait_for(anext(sg.open(path).retrains("model", start=1)), 30)
        assert len(fold.train) and served[-1]["t0"] > went_quiet
        publisher.quote("A/#", 90, 91)
    guard.stop()
    listening.cancel()
    trained = query(path, "SELECT symbol, t0, momentum, size FROM samples ORDER BY t0")
    assert len(trained) > 8 and served[: len(trained) - 1] == trained[:-1]


def test_triggers_survive_failures_and_restarts(path, tmp_path, broker, run, spec):
    done, broken = tmp_path / "done", tmp_path / "broken"
    command = (
        f'test ! -e {broken} && cp "$STREAMGUARD_TRAINING_SET" {tmp_path}/$STREAMGUARD_FOLD.parquet'
    )
    options = [
        *spec,
        "--on-retrain",
        f"{command} && echo $STREAMGUARD_FOLD,$STREAMGUARD_CUTOFF >> {done}",
    ]
    announced, port, guard = broker.listen("streamguard/retrain"), free_port(), run(*options)
    send(broker, steady(0, 40))
    guard.until(lambda: lines(done) == ["1,2024-05-01T13:00:30Z"] and announced).stop()

    broken.touch()
    guard = run(*options, "--metrics-port", port)
    send(broker, steady(40, 100))
    guard.until(lambda: "exited with status 1" in guard.log).until_ticks(200)
    with pytest.raises(urllib.error.HTTPError, match="503"):
        urllib.request.urlopen(f"http://127.0.0.1:{port}/health")
    broken.unlink()
    guard.until(
        lambda: len(lines(done)) == len(announced) == 3 and "retrained on fold 3" in guard.log
    )
    eventually(
        lambda: (
            b'retrain_failures{consumer="on-retrain"} 0'
            in (urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read())
        )
    )
    metrics = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
    for line in (
        'ticks_total{symbol="X"} 200',
        "folds_total 3",
        'unhealthy{cause="retrain_failing"} 0',
        'clock_offset_seconds{source="ticks/test"} -',
    ):
        assert f"streamguard_{line}" in metrics
    guard.stop()
    assert [line[0] for line in lines(done)] == ["1", "2", "3"]
    for told, fold in zip(announced, sg.open(path).folds(), strict=True):
        assert told["certificate"].items() <= fold.train.certificate.items()
    assert sg.verify(path, tmp_path / "2.parquet").ok


def test_a_retrain_and_an_export_are_told_who_was_behind(path, tmp_path, run):
    make_store(path, steady(0, 5, "slow") + steady(0, 400))
    guard = run("--on-retrain", 'echo "behind: $STREAMGUARD_BEHIND"')
    guard.until(lambda: 'behind: ["slow"]' in guard.log).stop()
    assert "before slow had" in cli("export", path, "--fold", 2, "-o", tmp_path / "2").stderr


def test_a_retrain_that_hangs_delays_neither_ticks_nor_stopping(path, broker, run, spec):
    guard = run(*spec, "--on-retrain", "echo began; sleep 1000")
    send(broker, steady(0, 40))
    guard.until(lambda: "began" in guard.log)
    send(broker, steady(40, 100))
    guard.until_ticks(200).stop()
    assert next(iter(sg.open(path).retrains("on-retrain"))).number == 1


def test_sigterm_commits_first(path, broker, run):
    guard = run("--commit-every", "1h")
    with sg.Publisher(broker.url, "feed") as publisher:
        publisher.send(steady(0, 10))
    assert sg.open(path).status()["ticks"] == 0
    guard.stop()
    assert sg.open(path).status()["ticks"] == 20


@pytest.mark.parametrize("room", [40_000, 300_000])  # too little for a catalog, or for the journal
def test_a_full_disk_stops_the_guard_cleanly(path, tmp_path, broker, run, spec, room):
    guard, ticks = run(*spec), steady(0, 3000)
    resource.prlimit(guard.process.pid, resource.RLIMIT_FSIZE, (room, room))
    send(broker, ticks[:10] if room < 100_000 else ticks)
    assert guard.process.wait(30) == 2
    assert "cannot write" in guard.log and "Traceback" not in guard.log
    send(broker, ticks[10:] if room < 100_000 else [])
    run().until_ticks(len(ticks)).stop()
    assert samples(path) == samples(make_store(tmp_path / "pushed", ticks))


def test_a_rebuild_takes_over_with_no_tick_lost_and_no_retrain_repeated(
    path, tmp_path, broker, run, started, spec
):
    new, done = tmp_path / "new", tmp_path / "done"
    retrain = ["--on-retrain", f"echo $STREAMGUARD_CUTOFF >> {done}"]
    wider = SPEC | {"features": {"slow": {"kind": "momentum", "window": "9s"}}}
    history, live = steady(-60, 0), steady(0, 200)
    pq.write_table(table(history + steady(0.25, 20)), tmp_path / "history.parquet")
    retrain += ["--metrics-port", free_port()]
    old_guard = run(*spec, *retrain)
    send(broker, live[:100])
    old_guard.until_ticks(100)
    cli(
        "rebuild",
        path,
        new,
        tmp_path / "history.parquet",
        "--spec",
        write_spec(tmp_path / "wider.toml", wider),
    )
    send(broker, live[100:150])
    new_guard = started(Running(new, broker.url, *retrain))
    new_guard.until(lambda: "following" in new_guard.log and len(lines(done)) == 2)
    send(broker, live[150:250])
    old_guard.process.send_signal(signal.SIGTERM)
    send(broker, live[250:])
    new_guard.until_ticks(520).until(lambda: len(lines(done)) >= 6).stop()
    assert samples(new) == samples(make_store(tmp_path / "pushed", history + live, wider))
    assert [parse_time(line) for line in lines(done)] == [START + 30 * n * S for n in range(1, 7)]
    assert "has taken over" in cli("run", path, "--broker", broker.url, status=2).stderr


def test_tls_with_a_client_certificate_and_a_password(path, tmp_path, started, monkeypatch):
    key, certificate, passwords = (
        tmp_path / "key.pem",
        tmp_path / "cert.pem",
        tmp_path / "passwords",
    )
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=desk -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [need_program("openssl", "openssl"), *make.split(), "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    subprocess.run(
        [need_program("mosquitto_passwd", "mosquitto"), "-c", "-b", passwords, "desk", "hunter2"],
        check=True,
    )
    settings = (
        f"cafile {certificate}\ncertfile {certificate}\nkeyfile {key}\nrequire_certificate true\n"
    )
    broker = started(Mosquitto(tmp_path, f"{settings}password_file {passwords}\n").start())
    url = f"mqtts://desk@127.0.0.1:{broker.port}"
    assert "certificate" in cli("run", path, "--broker", url, status=2).stderr
    (tmp_path / "secret").write_text("wrong\n")
    files = {"CA": certificate, "CERT": certificate, "KEY": key, "PASSWORD": tmp_path / "secret"}
    for name, file in files.items():
        monkeypatch.setenv(f"STREAMGUARD_MQTT_{name}_FILE", str(file))
    assert "refused the connection" in cli("run", path, "--broker", url, status=2).stderr
    (tmp_path / "secret").write_text("hunter2\n")
    guard = started(Running(path, url)).ready()
    with sg.Publisher(url, "feed") as publisher:
        publisher.quote("X", 1, 2)
    guard.stop()
    assert sg.open(path).status()["ticks"] == 1 and "hunter2" not in guard.log
    assert not any(b"hunter2" in file.read_bytes() for file in path.rglob("*") if file.is_file())


def test_the_embedded_broker_and_the_example_collector(path, started):
    guard = started(Running(path, "embedded")).ready()
    url = guard.log.split()[-1]
    feed = "".join(
        json.dumps({"s": "X", "b": "1", "a": "2", "B": "3", "A": "4"}) + "\n" for _ in range(5)
    )
    subprocess.run(
        [sys.executable, ROOT / "docs" / "collector.py", url], input=feed, text=True, check=True
    )
    guard.stop()
    assert sg.open(path).status()["ticks"] == 5


async def test_live_features_outlast_a_broker_restart(broker):
    heard = asyncio.ensure_future(anext(sg.live_features(broker.url)))
    await asyncio.sleep(0.5)
    broker.kill()
    broker.start()
    while not heard.done():
        broker.send([{"symbol": "X"}], topic="streamguard/features/X")
        await asyncio.sleep(0.1)
    assert heard.result() == {"symbol": "X"}


@pytest.mark.parametrize("name", ["é x", 'a"\\b'])
def test_served_json_keeps_any_name_and_every_bit(name):
    t0 = pa.array([START, START + 5, START + S], pa.timestamp("ns", "UTC"))
    served = pa.table({"symbol": ["a/b", "c", "a/b"], "t0": t0, name: [0.1 + 0.2, 1.0, None]})
    payloads = dict(feature_messages(served, "under", "s"))
    assert list(payloads) == ["under/a%2Fb", "under/c"]
    assert json.loads(payloads["under/a%2Fb"]) == [
        {"symbol": "a/b", "t0": "2024-05-01T13:00:00.000000000Z", name: 0.1 + 0.2, "store": "s"},
        {"symbol": "a/b", "t0": "2024-05-01T13:00:01.000000000Z", name: None, "store": "s"},
    ]
