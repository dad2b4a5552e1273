"""Compiled code between processes. A stale or foreign entry would give a wrong result, so most tests are of misses."""

import json
import logging
import os
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import longirt
from longirt import runtime
from longirt.cache import folder, source
from longirt.cache.keys import described
from longirt.integration.points import on_points
from longirt.integration.routes.nested import quadrature
from longirt.model.layout import Layout, Site
from longirt.model.priors import constrain, distribution
from longirt.runtime import compiled, padded_sizes
from tests.simulated import trial

KEY = "a" * 64
LAYOUT = Layout((Site("coef", 2, "free"),), None, False, False, False, *[None] * 9)
VALUES = np.array([0.3, 1.2])
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs owners and modes")


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    """Lists the files of an empty cache."""
    monkeypatch.setenv("LONGIRT_CACHE", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache").glob("*/*"))


@pytest.fixture
def afresh(monkeypatch, caplog):
    """A prior's log density at `VALUES` as a new process would find it, and whether that compiled anything."""
    caplog.set_level(logging.DEBUG, "longirt.cache")

    def run(prior, values=VALUES):
        monkeypatch.setattr(runtime, "_PROGRAMS", {})
        caplog.clear()
        value = float(compiled(constrain)(LAYOUT, {"coef": prior.expand((2,))}, values)[1])
        return pytest.approx(value, rel=1e-6), "Compiling" in caplog.text

    with jax._src.config.persistent_cache_min_compile_time_secs(1e9):  # keeps these programs out of JAX's own cache
        yield run


def test_a_prior_of_the_same_kind_loads_and_another_kind_compiles(afresh):
    assert afresh(dist.Normal(0.0, 2.0)) == (stats.norm(0, 2).logpdf(VALUES).sum(), True)
    assert afresh(dist.Normal(1.0, 3.0)) == (stats.norm(1, 3).logpdf(VALUES).sum(), False)
    assert afresh(dist.Cauchy(1.0, 3.0)) == (stats.cauchy(1, 3).logpdf(VALUES).sum(), True)
    assert afresh(dist.Cauchy(1.0, 3.0), np.float32(VALUES)) == (stats.cauchy(1, 3).logpdf(VALUES).sum(), True)


def test_a_users_own_distribution_is_not_kept(afresh, entries):
    for weight in (2, 3):

        class Tempered(dist.Normal):
            def log_prob(self, value, weight=weight):
                return weight * super().log_prob(value)

        assert afresh(Tempered(0.0, 1.0)) == (weight * stats.norm.logpdf(VALUES).sum(), True)
    assert not entries()


def test_what_a_function_closes_over_is_in_its_key():
    def inner(function):
        return described(on_points(quadrature.posterior_points, function).__wrapped__)

    assert inner(constrain) != inner(distribution)
    assert inner(partial(constrain, 1)) != inner(partial(constrain, 2))
    assert inner(partial(constrain, 1)) == inner(partial(constrain, 1))
    assert len({repr(described(value)) for value in (1, 1.0, True, "1", (1,), [1], Site("a", 1, "free"))}) == 7
    for unknown in (lambda: None, partial(constrain, VALUES), partial(constrain, 0.37), partial(constrain, object())):
        with pytest.raises(TypeError):
            inner(unknown)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("longirt.cache.source._digest", lambda: "edited"),
        ("longirt.cache.keys._processor", lambda: "older"),
        ("longirt.runtime.cores", lambda: 999),
        ("jaxlib.__version__", "99"),
        ("numpyro.__version__", "99"),
    ],
)
def test_other_source_versions_and_processors_do_not_share(afresh, monkeypatch, name, other):
    afresh(dist.Normal())
    monkeypatch.setattr(name, other)
    assert afresh(dist.Normal())[1]


def test_source_that_changes_under_a_process_ends_its_caching(afresh, entries, monkeypatch, tmp_path):
    (tmp_path / "module.py").write_text("old = 1")
    monkeypatch.setattr(source, "_ROOT", tmp_path)
    monkeypatch.setattr(source, "_AT_IMPORT", source._stamps())
    monkeypatch.setattr(source, "_digest", source._digest.__wrapped__)
    before = source.source_digest()
    (tmp_path / "module.py").write_text("newer = 2")
    afresh(dist.Normal())
    assert not entries()
    monkeypatch.setattr(source, "_AT_IMPORT", source._stamps())  # as in the next process
    assert source.source_digest() not in (None, before)


@pytest.mark.parametrize("damage", ["empty", "cut", "one bit", "another's", "no program"])
def test_a_damaged_entry_is_replaced(afresh, entries, damage):
    afresh(dist.Cauchy())
    (other,) = entries()
    afresh(dist.Normal())
    expected = stats.norm.logpdf(VALUES).sum()
    (entry,) = set(entries()) - {other}
    content = entry.read_bytes()
    if damage == "no program":
        folder.write(entry.stem, b"sound, and meaningless")
    else:
        flipped = content[:900] + bytes([content[900] ^ 1]) + content[901:]
        entry.write_bytes(
            {"empty": b"", "cut": content[:-9], "one bit": flipped, "another's": other.read_bytes()}[damage]
        )
    assert [afresh(dist.Normal()) for _ in range(2)] == [(expected, True), (expected, False)]


@on_posix
@pytest.mark.parametrize(("opened", "mode"), [("folder", 0o777), ("folder", 0o770), ("file", 0o666)])
def test_code_that_others_could_have_written_is_not_loaded(afresh, entries, opened, mode):
    afresh(dist.Normal())
    (entries()[0].parent if opened == "folder" else entries()[0]).chmod(mode)
    assert afresh(dist.Normal()) == (stats.norm.logpdf(VALUES).sum(), True)


@on_posix
def test_a_folder_that_another_user_made_is_neither_read_nor_written(entries, monkeypatch):
    folder.write(KEY, b"theirs")
    theirs = folder.location()
    monkeypatch.setattr(os, "geteuid", lambda: theirs.parent.stat().st_uid + 1)
    theirs.rename(folder.location())
    for action in (partial(folder.read, KEY), partial(folder.write, "b" * 64, b"mine")):
        with pytest.raises(PermissionError):
            action()
    assert len(entries()) == 1


def test_a_read_only_folder_is_still_read(afresh, entries, monkeypatch):
    def refuse(*_):
        raise OSError("Read-only file system")  # modes would not stop root

    afresh(dist.Normal())
    monkeypatch.setattr(folder.tempfile, "mkstemp", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert afresh(dist.Normal()) == (stats.norm.logpdf(VALUES).sum(), False)
    assert afresh(dist.Cauchy()) == (stats.cauchy.logpdf(VALUES).sum(), True)
    assert len(entries()) == 1


@pytest.mark.parametrize("setting", ["off", "0", "", "a-file"])
def test_without_a_folder_nothing_is_written(afresh, monkeypatch, tmp_path, setting):
    monkeypatch.chdir(tmp_path)
    Path("a-file").write_text("mine")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("LONGIRT_CACHE", setting)
    assert afresh(dist.Normal()) == (stats.norm.logpdf(VALUES).sum(), True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a-file", "mine")]


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's convention")
def test_the_default_is_the_users_cache_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("LONGIRT_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert folder.location().parent == tmp_path / ".cache" / "longirt"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    assert folder.location().parent == tmp_path / "elsewhere" / "longirt"


def test_the_least_recently_used_entries_go_and_other_files_stay(entries, monkeypatch):
    monkeypatch.setattr(folder, "MOST_BYTES", 3500)
    for age, letter in enumerate("abc"):
        folder.write(letter * 64, os.urandom(1000))
        os.utime(entries()[-1], (age, age))
    (folder.location() / "notes.code").write_bytes(bytes(9000))
    folder.read(KEY)
    folder.write("d" * 64, os.urandom(1000))
    assert [entry.name[0] for entry in entries()] == list("acdn")


def test_readers_see_whole_entries_while_others_write(entries):
    payloads = [os.urandom(100_000) for _ in range(4)]

    def write_and_read(payload):
        folder.write(KEY, payload)
        return folder.read(KEY)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, payloads * 5)) <= set(payloads)
    assert len(entries()) == 1


def test_programs_are_freed_before_the_memory_maps_run_out(afresh, monkeypatch, tmp_path):
    afresh(dist.Normal())
    (tmp_path / "maps").write_text("a map\n" * 50_000)
    monkeypatch.setattr(runtime, "_MAPS", tmp_path / "maps")
    monkeypatch.setattr(runtime, "_FEW_PROGRAMS", 1)
    assert float(compiled(jax.numpy.negative)(2.0)) == -2
    assert len(runtime._PROGRAMS) == 1


def test_a_new_process_pads_slightly_edited_data_alike():
    sizes = np.arange(100, 100_000, 97)
    rooms, edited = (np.array([padded_sizes(object(), n)[0] for n in each]) for each in (sizes, sizes - sizes // 500))
    assert (rooms >= sizes).all()
    assert (rooms <= 1.13 * sizes + 8).all()
    assert (rooms == edited).mean() > 0.9


def new_process(tmp_path, script, **variables):
    """What the script leaves in `result`, and the cache's log."""
    path = tmp_path / "secret_script.py"
    path.write_text(
        "import json, logging, sys\nlog = logging.getLogger('longirt.cache')\nlog.setLevel(logging.DEBUG)\n"
        f"log.addHandler(logging.StreamHandler())\n{script}\nprint(json.dumps(result))"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"PYTHONPATH": str(Path(longirt.__file__).parents[1]), **variables}
    done = subprocess.run([sys.executable, path], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


FIT = """
import warnings, jax, longirt, numpyro.distributions as dist, pandas as pd
warnings.simplefilter("ignore", longirt.LongirtWarning)
settings = dict(jax.config.values)
data = pd.read_csv("trial.csv")
priors = {"secret_week": dist.Normal(0.123456789, 0.01)}
fit = longirt.fit("q1:q3 ~ secret_week + (1 | id)", data, priors=priors, chains=1, draws=20, progress=False)
assert settings == jax.config.values
result = fit.posterior["coef"].values.ravel().tolist()
"""


def test_a_second_process_compiles_nothing_and_draws_the_same(tmp_path, entries):
    trial("graded", 40).rename(columns={"week": "secret_week"}).to_csv(tmp_path / "trial.csv")
    first, first_log = new_process(tmp_path, FIT, PYTHONHASHSEED="1")
    second, second_log = new_process(tmp_path, FIT, PYTHONHASHSEED="6")
    assert "Compiling _transition" in first_log
    assert second_log == ""
    assert first == second
    assert np.mean(second) == pytest.approx(0.123, abs=0.03)
    kept = b"".join(zlib.decompress(entry.read_bytes()[32:]) for entry in entries())
    assert b"secret" not in kept
    assert np.float64(0.123456789).tobytes() not in kept


TWICE = """
import os, shutil, numpy as np, numpyro.distributions as dist
from longirt.model.layout import Layout, Site
from longirt.model.priors import constrain
from longirt.runtime import compiled, forget_programs
layout = Layout((Site("coef", 2, "free"),), None, False, False, False, *[None] * 9)
def run():
    forget_programs()
    return float(compiled(constrain)(layout, {"coef": dist.Normal().expand((2,))}, np.array([0.3, 1.2]))[1])
run()
shutil.rmtree(os.environ["LONGIRT_CACHE"])
result = run()
"""


def test_a_program_from_the_cache_of_jax_itself_is_not_kept(tmp_path, entries):
    """XLA would write it without its machine code."""
    variables = {"JAX_COMPILATION_CACHE_DIR": "jax", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    result, log = new_process(tmp_path, TWICE, **variables)
    assert result == pytest.approx(stats.norm.logpdf(VALUES).sum())
    assert "JAX's own cache" in log
    assert not entries()


def test_a_numba_kernel_is_kept_and_survives_damage(entries):
    from longirt.cache.kernels import kernel
    from longirt.online.elo import _loop

    def rate(loop):
        traits, difficulties, person = np.zeros(2), np.zeros(2), np.array([0, 1, 0])
        estimates = traits, difficulties
        unused = np.empty((0, 2))
        loop(person, person, np.array([1.0, 0.0, 1.0]), *estimates, *estimates, unused, 0.1, 0.2, False, unused)
        return np.r_[estimates]

    hits = []
    for damaged in (False, True, False):
        if damaged:
            entries()[0].write_bytes(b"damaged")
        loop = kernel(_loop)
        np.testing.assert_allclose(rate(loop), rate(_loop), rtol=1e-12)
        hits.append(len(loop.stats.cache_hits))
    assert hits == [0, 0, 1]
