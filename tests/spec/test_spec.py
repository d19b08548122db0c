import pickle

import pytest

import streamguard as sg
from streamguard.core.times import Duration, format_duration, format_time, parse_time


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[label]\nhorizn = '1s'", "unknown key 'label.horizn'. Did you mean 'horizon'"),
        ("[lable]", "Did you mean 'label'"),
        ("[sampling]\nmax_gap = '1s'", r"It belongs under \[label\]"),
        ("[label]\nhorizon = 10", "label.horizon: 10 is not a duration"),
        ("[label]\nhorizon = '0s'", "'horizon' must be longer"),
        ("[label]\nhorizon = '4000d'", "3650d"),
        ("[label]\nstop_loss_bps = -3", "label.stop_loss_bps"),
        ("[label]\nstop_loss_bps = nan", "label.stop_loss_bps"),
        ("[label]\nstop_loss_vol = 2", "'volatility'"),
        ("[label]\nstop_loss_vol = 2\nvolatility = 'v'", "must name a feature"),
        ("[sampling]\nevery = '1s'\nticks = 5", "exactly one"),
        ("[sampling]\nevery = '1us'", "the limit is 4,000,000"),
        (
            "[features]\nm = {kind = 'momentun'}",
            "features.m: unknown kind 'momentun'. Did you mean",
        ),
        ("[features]\nm = {kind = 'momentum'}", "features.m: momentum needs a 'window'"),
        ("[features]\nm = {kind = 'spread', windw = '1s'}", "features.m.windw"),
        ("[features]\nLabel = {kind = 'spread'}", "reserved"),
        ("[weights]\ndecay = 'exponential'", "half_life"),
        ("[walk_forward]\ntrain = '5s'", "longer than label.horizon"),
        ("features = 3", "features"),
        ("[label", "not valid TOML"),
    ],
)
def test_a_wrong_spec_names_its_file_and_key(tmp_path, toml, message):
    (tmp_path / "spec.toml").write_text(toml)
    with pytest.raises(sg.InputError, match=rf"spec\.toml: .*{message}"):
        sg.Spec.load(tmp_path / "spec.toml")


def test_a_spec_gets_nothing_that_it_does_not_name():
    spec = sg.Spec.parse("[label]\nhorizon = '5s'")
    assert (spec.features, spec.label.take_profit_bps, spec.label.stop_loss_bps) == ({}, None, None)


def test_the_embargo_is_shortened_for_walk_forward_only():
    spec = sg.Spec.parse("features.m = {kind='momentum', window='1m'}\nwalk_forward.embargo = '0s'")
    assert (spec.walk_forward_embargo, spec.embargo) == (0, Duration("70s"))


def test_the_hash_ignores_spelling():
    one, other = sg.Spec.parse("label.horizon = '90s'"), sg.Spec.parse("label.horizon = '1.5 min'")
    assert one.sha256 == other.sha256 != sg.Spec.default().sha256
    assert sg.Spec.from_dict(one.to_dict()) == pickle.loads(pickle.dumps(one)) == one


def test_times_keep_their_nanoseconds():
    assert format_duration(Duration("1h30m1ns")) == "1h30m1ns"
    assert (
        format_time(parse_time("2013-10-08 12:00:00.000000001-04:00"))
        == "2013-10-08T16:00:00.000000001Z"
    )
    assert parse_time("1970-01-01T00:01") == 60 * 10**9
