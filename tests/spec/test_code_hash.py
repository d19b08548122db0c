"""What a custom feature names is hashed by its contents or refused, and its data is declared."""

import shutil
import sys
import textwrap

import pytest
from support import ROOT, make_store, samples, steady

import streamguard as sg
from streamguard.core.user_code import load_module

HEADER = """
import collections, dataclasses, enum, functools, logging, math, statistics, threading, types
import numpy as np
import streamguard as sg
"""


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Runs a file with `def mine(mid): return BODY` between two texts, and gives its module."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    folders = (tmp_path / str(number) for number in range(99))

    def run(before, body, after="", helper="", options=""):
        (folder := next(folders)).joinpath("mylib").mkdir(parents=True)
        (folder / "mylib" / "inner.py").write_text(HEADER + helper)
        marked = f'@sg.feature("2s", compile=False{options})\ndef mine(mid):\n'
        body = textwrap.indent(body if "return" in body else f"return {body}", "    ")
        (folder / "own.py").write_text(f"{HEADER}\n{before}\n{marked}{body}\n{after}\n")
        for name in ("mylib", "mylib.inner"):
            sys.modules.pop(name, None)
        sys.path[:] = [place for place in sys.path if not place.startswith(str(tmp_path))]
        return load_module("own.py", folder)

    return run


def spec_of(module):
    return sg.Spec.from_dict({"features": {"mine": module.mine}})


def entry(module):
    return spec_of(module).features["mine"]


CLASS = "class C:\n    def __init__(self, k): self.k = k\n    def f(self, x): return x * self.k\n"
FITTED = "{}.fit(np.arange(40.0)[:, None], np.arange(40.0) * $)"
# The text above the feature, its body, the text below, and mylib.inner. `$` is 1 or 2.
SETTINGS = {
    "constant": ("K = $", "mid[-1] * K"),
    "partial": ("f = functools.partial(np.quantile, q=0.$)", "f(mid)"),
    "named partial": (
        "f = functools.wraps(np.quantile)(functools.partial(np.quantile, q=0.$))",
        "f(mid)",
    ),
    "instance": (CLASS + "c = C($)", "c.f(mid[-1])"),
    "bound method": (CLASS + "f = C($).f", "f(mid[-1])"),
    "method's code": (CLASS.replace("x *", "$ + x *") + "c = C(1)", "c.f(mid[-1])"),
    "class attribute": ("class C:\n    k = $", "C.k"),
    "base class": ("class B:\n    @staticmethod\n    def f(): return $\nclass C(B): pass", "C.f()"),
    "property": ("class C:\n    @property\n    def k(self): return $\nc = C()", "c.k"),
    "cached property": (
        "class C:\n    @functools.cached_property\n    def k(self): return $\nc = C()",
        "c.k",
    ),
    "slots": ("class C:\n    __slots__ = ('k',)\nc = C()\nc.k = $", "c.k"),
    "dataclass": ("@dataclasses.dataclass(frozen=True)\nclass C:\n    k: int\nc = C($)", "c.k"),
    "enum": ("class E(enum.Enum):\n    K = $", "E.K.value"),
    "named tuple": ("p = collections.namedtuple('P', 'a b'.split()[::3 - 2 * $])(1, 2)", "p.a"),
    "namespace": ("c = types.SimpleNamespace(k=$)", "c.k"),
    "builtin's method": ("f = {'k': $}.get", "f('k')"),
    "keyword default": ("K = $\ndef f(*, k=K): return k", "f()"),
    "lambdas in a line": ("f = [None, lambda: 1, lambda: 2][$]", "f()"),
    "function's attribute": ("def f(): pass\nf.k = $", "f.k"),
    "decorator": (
        "def d(f):\n    @functools.wraps(f)\n    def g(): return f() * $\n    return g\n"
        "@d\ndef f(): return 1",
        "f()",
    ),
    "lru_cache": ("@functools.lru_cache\ndef f(): return $", "f()"),
    "vectorize": ("f = np.vectorize(lambda x: x * $)", "f(mid)[-1]"),
    "two libraries": ("f = [None, np.median, statistics.median][$]", "f(mid)"),
    "ufunc's method": ("f = [None, np.add, np.maximum][$].reduce", "f(mid)"),
    "another feature": ("@sg.feature('1s')\ndef f(mid): return $", "f(mid)"),
    "helper below": ("", "f()", "def f(): return $"),
    "set again below": ("K = 1", "K", "K = $"),
    "submodule": ("import mylib.inner", "mylib.inner.K", "", "K = $"),
    "module in a list": ("from mylib import inner\nM = [inner]", "M[0].K", "", "K = $"),
    "getattr": ("from mylib import inner", "getattr(inner, 'K')", "", "K = $"),
    "import inside": ("", "from mylib import inner\nreturn inner.K", "", "K = $"),
    "short list": ("L = [1, 2, 5, $]", "L[-1]"),
    "libraries' objects": (
        "from scipy.stats import norm\nlog = logging.getLogger('x')",
        "log.debug('') or norm.cdf(np.pi * $)",
    ),
    "attribute named as a global": ("size = threading.Lock()\nstd = np.ones(99)", "mid.size + $"),
}
DATA = {
    "array": ("A = np.arange(24.0) * $", "A[3]"),
    "array's shape": ("A = np.arange(4.0).reshape($, -1)", "A[0].sum()"),
    "array of objects": ("A = np.array([[$], None], object)", "A[0][0]"),
    "masked array": ("A = np.ma.array([1, 2], mask=[$ == 1, False])", "A.sum()"),
    "filled later": ("D = {}", "D[3]", "D.update({k: $ for k in range(24)})"),
    "fitted later": ("A = None", "A[3]", "A = np.arange(24.0) * $"),
    "long list": ("L = [$.5] * 24", "L[3]"),
    "nested dict": ("D = {d: {h: $.5 for h in range(7)} for d in range(5)}", "D[1][1]"),
    "pasted list": ("", f"{[-0.5, 0.25] * 12}[$]"),
    "long text": ("T = '0.$,' * 500", "len(T)"),
    "module's array": ("from mylib import inner", "inner.A[1]", "", "A = np.ones(3) * $"),
    "instance's array": (CLASS + "c = C(np.ones(3) * $)", "c.k[0]"),
    "pandas": ("import pandas\nT = pandas.DataFrame({'a': [$.0], 's': ['x']})", "T.a.loc[0]"),
    "pandas index": (
        "import pandas\nT = pandas.Series(1.0, pandas.date_range('202$', periods=3, tz='UTC'))",
        "T.asof(T.index[1])",
    ),
    "polars": ("import polars\nT = polars.DataFrame({'a': [$.0, None]})", "T['a'][0]"),
    "arrow": ("import pyarrow\nT = pyarrow.table({'a': [$.0]})", "T['a'][0].as_py()"),
    "linear model": (
        "from sklearn.linear_model import Ridge\nM = " + FITTED.format("Ridge()"),
        "M.predict(mid[-1:, None])[0]",
    ),
    "tree's method": (
        "from sklearn.tree import DecisionTreeRegressor as T\n"
        f"f = {FITTED.format('T(random_state=0)')}.predict",
        "f(mid[-1:, None])[0]",
    ),
    "lightgbm": (
        "from lightgbm import LGBMRegressor as L\n"
        f"M = {FITTED.format('L(n_estimators=2, n_jobs=1, verbose=-1)')}",
        "M.booster_.predict(mid[-1:, None], num_threads=1)[0]",
    ),
    "spline": (
        "from scipy.interpolate import CubicSpline\nf = CubicSpline([0, 1, 2], [0, $, 0])",
        "float(f(0.5))",
    ),
}


@pytest.mark.parametrize("kind", SETTINGS | DATA)
def test_the_hash_follows_the_contents_and_nothing_else(define, kind):
    def version(number):
        return define(*(text.replace("$", number) for text in (SETTINGS | DATA)[kind]))

    one, two = entry(version("1")), entry(version("2"))
    again = version("1")
    assert one == entry(again) and one.code_sha256 != two.code_sha256
    assert one.outside_data is (True if kind in DATA else None)
    again.mine(again.np.ones(3))
    assert entry(again) == one


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("", "np.load('profile.npy')[0]"),
        ("from numpy import loadtxt as get", "get('profile.txt')[0]"),
        ("def f(): return float(open('k').readline())", "f()"),
        ("from pathlib import Path\nP = Path('k')", "float(P.read_text())"),
        ("", "import pandas\nreturn pandas.read_parquet('p').a[0]"),
        ("import duckdb", "duckdb.sql('FROM p').df().a[0]"),
        ("import os", "float(os.environ['K'])"),
        ("LAST = 0", "global LAST\nold, LAST = LAST, mid[-1]\nreturn old"),
        ("SEEN = []", "SEEN.append(mid[-1])\nreturn SEEN[0]"),
    ],
)
def test_files_and_state_are_outside_data(define, before, body):
    assert entry(define(before, body)).outside_data is True


@pytest.mark.parametrize(
    ("before", "body", "named"),
    [
        ("lock = threading.Lock()", "lock.locked()", "lock"),
        ("numbers = (n for n in range(9))", "next(numbers)", "numbers"),
        (CLASS + "c = C(threading.Lock())", "c.k", "c"),
        ("import polars\nT = polars.LazyFrame({'a': [1]})", "T.collect().item()", "T"),
        ("K = 1", "globals()['K']", "globals"),
        ("def f(): return eval('K')", "f()", "f/eval"),
    ],
)
def test_what_cannot_be_hashed_is_refused(define, before, body, named):
    with pytest.raises(sg.InputError, match=f"mine names {named}, which cannot be hashed"):
        entry(define(before, body))


def test_two_closures_over_partials_are_two_columns(define, path):
    module = define(
        "def of(f):\n    @sg.feature('3s', compile=False)\n    def q(mid): return f(mid)\n"
        "    return q\nlow, high = (of(functools.partial(np.quantile, q=q)) for q in (0.1, 0.9))",
        "0",
    )
    make_store(path, steady(0, 20), {"features": {"low": module.low, "high": module.high}})
    assert samples(path) and all(row["low"] < row["high"] for row in samples(path))


def test_a_value_that_changes_after_the_spec_was_made_is_refused(define, path):
    module = define("K = 1", "K")
    spec, module.K = spec_of(module), 2
    with pytest.raises(sg.InputError, match="has changed since its spec was made"):
        sg.Guard(path, spec)
    with pytest.raises(sg.InputError, match="other code for the feature 'mine'"):
        sg.Guard(path, spec_of(module))


def test_a_feature_that_changes_what_it_names_is_an_error(define, path):
    module = define("LAST = [0.0]", "old, LAST[0] = LAST[0], mid[-1]\nreturn old")
    with pytest.raises(sg.InputError, match="have it keep no state"):
        make_store(path, steady(0, 20), {"features": {"mine": module.mine}})


def test_fitted_until_is_recorded_and_kept(define, path):
    def fitted(when):
        return define("A = np.ones(3)", "A[0]", options=f", fitted_until={when!r}")

    sg.Guard(path, spec_of(fitted("2024-04-30T16:00-04:00"))).close()
    stored = sg.open(path).spec.features["mine"]
    assert (stored.outside_data, stored.fitted_until) == (True, "2024-04-30T20:00:00Z")
    with pytest.raises(sg.InputError, match="another fitted_until"):
        sg.Guard(path, spec_of(fitted("2024-04-01T00:00Z")))
    for when, message in [("2024-04-30", "needs a time of day"), ("soon", "not a time")]:
        with pytest.raises(sg.InputError, match=message):
            fitted(when)
    assert spec_of(define("", "1")).to_dict()["features"]["mine"].keys() == {
        *("kind", "window", "code_sha256")
    }


def test_a_store_of_format_1_takes_its_unchanged_code(tmp_path):
    kept = shutil.copytree(ROOT / "tests" / "stores" / "custom-features-1", tmp_path / "kept")
    spec, stored = sg.Spec.load(kept / "spec.toml"), sg.open(kept / "store").spec
    for name in ("plain", "in_python", "highest"):
        assert spec.features[name] == stored.features[name]
    with sg.Guard(kept / "store", spec) as guard:
        guard.push(steady(25, 30))
    assert len(samples(kept / "store")) == 16
    assert sg.verify(kept / "store", replay=True, spec=spec).faults == []
    code = kept / "features.py"
    code.write_text(code.read_text().replace("1e4", "1e3"))
    with pytest.raises(sg.InputError, match="other code for the feature 'plain'"):
        sg.Guard(kept / "store", sg.Spec.load(kept / "spec.toml"))
