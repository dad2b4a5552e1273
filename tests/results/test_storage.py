import json
import pickle
import shutil
import subprocess
import sys
import time
from dataclasses import fields, replace
from pathlib import Path

import h5py
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr

import longirt
from longirt.model.build import build_model
from longirt.model.options import Options
from longirt.results.core.refit import fit_model
from longirt.results.storage.stored_options import options_from_json, options_to_json
from longirt.results.storage.stored_table import pack_table, unpack_table
from longirt.results.storage.without_data import ranges_from_whitening
from tests.simulated import FORMULA, MODELS, fitted, trial

SAVED = Path(__file__).with_name("saved")


def reloaded(fit, folder, **options):
    fit.save(folder / "fit.nc", **options)
    return longirt.load(folder / "fit.nc")


def through_json(options):
    return options_from_json(json.loads(json.dumps(options_to_json(options))))


@pytest.mark.parametrize(("model", "method"), [*((model, "ml") for model in MODELS), ("graded", "nuts")])
def test_a_loaded_fit_is_the_fit(tmp_path, model, method):
    fit = fitted(model, method)
    again = reloaded(fit, tmp_path)
    for field in fields(fit.estimate):
        np.testing.assert_equal(getattr(again.estimate, field.name), getattr(fit.estimate, field.name), field.name)
    np.testing.assert_equal(vars(again.design.rows), vars(fit.design.rows))
    assert again.specification.structure == fit.structure
    assert (again.recipe, again.options, repr(again)) == (fit.recipe, fit.options, repr(fit))
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "fit.nc"), fit.posterior)


@pytest.fixture(scope="module")
def awkward():
    """Text ids, a repeated index, sites, a spline, a factor, labels, a reversed item and gaps."""
    data = trial().assign(site=lambda d: "site " + (d.id % 7).astype(str), age=lambda d: 20.0 + d.id * 37 % 50)
    words = np.array(["never", "seldom", "often", "always"])
    data = data.assign(id="patient-" + data.id.astype(str).str.zfill(4), q1=words[data.q1], q2=3 - data.q2)
    data.index = pd.Index(data.id + "/row", name="code")
    data.iloc[4, data.columns.get_loc("age")] = np.nan
    data.iloc[9, data.columns.get_loc("q3")] = 99
    options = {"categories": {"q1": words, "q3": range(4)}, "reverse": ["q2"], "missing": 99, "arm": "arm"}
    formula = "q1:q5 ~ C(week) * arm + bs(age, df=4) + (1 | site/id)"
    with pytest.warns(longirt.LongirtWarning, match="Left out 1 row"):
        return data, longirt.fit(formula, data, model="score", method="reml", randomized=True, **options)


def test_an_awkward_table_comes_back_and_refits(tmp_path, awkward):
    _, fit = awkward
    again = reloaded(fit, tmp_path)
    pd.testing.assert_frame_equal(again.design.frame, fit.design.frame)
    pd.testing.assert_frame_equal(again.diagnostics.left_out, fit.diagnostics.left_out)
    pd.testing.assert_frame_equal(again.traits(), fit.traits())
    refit = fit_model(build_model(again.design, again.options, bayesian=False), "reml")
    assert refit.loglik == pytest.approx(fit.loglik, abs=1e-9)


def test_without_data_it_names_nobody_and_scores_new_persons(tmp_path, awkward):
    data, fit = awkward
    again = reloaded(fit, tmp_path, data=False)
    own = xr.load_dataset(tmp_path / "fit.nc", group="longirt")
    assert b"patient" not in (tmp_path / "fit.nc").read_bytes() + own["record.json"].to_numpy().tobytes()
    assert not {len(data), fit.sizes.rows, fit.sizes.persons} & set(own.sizes.values())
    pd.testing.assert_frame_equal(again.summary(), fit.summary())
    elsewhere = data.tail(6).assign(site="another")
    pd.testing.assert_frame_equal(again.traits(data.tail(6)), fit.traits(elsewhere))
    with_sites = reloaded(fit, tmp_path, data=False, groups=True)
    pd.testing.assert_frame_equal(with_sites.traits(data.tail(6)), fit.traits(data.tail(6)))
    with pytest.raises(longirt.LongirtError, match="without its data"):
        again.traits()


@pytest.mark.parametrize("terms", ["(1 | mrn/day)", "(1 | mrn) + (1 | id)"])
def test_without_data_no_grouping_keeps_its_labels_or_effects(tmp_path, terms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"row": np.arange(504)}).assign(day=lambda d: d.row % 42 // 3, id=lambda d: d.row // 3)
    data = data.assign(mrn="MRN" + (data.row // 42).astype(str), income=rng.uniform(1e4, 9e4, 504))
    data["y"] = rng.normal(size=504) + rng.normal(size=12).repeat(42) + rng.normal(size=168).repeat(3)
    fit = longirt.fit(
        f"y ~ income + {terms}", data, model="score", method="reml", person="day" if "/" in terms else "id"
    )
    assert "MRN" in str(fit.posterior["group"].values)
    again = reloaded(fit, tmp_path, data=False)
    own = xr.load_dataset(tmp_path / "fit.nc", group="longirt")
    text = (tmp_path / "fit.nc").read_bytes() + own["record.json"].to_numpy().tobytes()
    assert b"MRN" not in text and str(data.income.max()).encode() not in text
    assert not own["draws.group_effect"].any() and not own["point.group_effect"].any()
    assert "group_effect" not in again.posterior and repr(again) == repr(fit)


@pytest.fixture(scope="module")
def with_covariates():
    data = trial().assign(stress=lambda d: d.index * 7 % 25 - 12, age=lambda d: 20 + d.id * 37 % 50)
    formula = "q1:q5 ~ stress + week * arm + age + (1 | id)"
    return data, longirt.fit(formula, data, model="score", method="reml", arm="arm", time="week", randomized=True)


@pytest.mark.parametrize("has_ranges", [True, False], ids=["today", "0.2.0"])
def test_without_data_a_value_in_the_fitted_range_is_no_missing_code(tmp_path, with_covariates, has_ranges):
    data, fit = with_covariates
    again = reloaded(fit, tmp_path, data=False)
    if not has_ranges:
        again = replace(again, stored_ranges=ranges_from_whitening(again.specification))
    row = data.head(1).assign(stress=-9)
    pd.testing.assert_frame_equal(again.traits(row), fit.traits(row))
    for code in ({"stress": -99}, {"age": -9}, {"age": 999}):
        with pytest.raises(longirt.LongirtError, match="missing code"):
            again.traits(row.assign(**code))


@pytest.mark.filterwarnings("ignore:.*NOT CONVERGED")  # the posterior was saved with few draws
@pytest.mark.parametrize("name", ["graded", "liu-hedeker", "anchor_table", "nuts"])
def test_the_whitening_gives_back_a_covariates_moments(name):
    weeks = trial()["week"]
    found = ranges_from_whitening(longirt.load(SAVED / "0.2.0" / f"{name}.nc").specification)
    assert found["week"] == pytest.approx(weeks.mean() + np.sqrt(3) * weeks.std(ddof=0) * np.array([-1, 1]))


def test_saving_replaces_nothing_but_a_fit(tmp_path):
    fit = fitted("score")
    trial().to_csv(tmp_path / "trial.csv")
    trial().to_parquet(tmp_path / "trial.parquet")
    (tmp_path / "analysis").write_text("notes")
    for name, engine in (("new.nc", "h5netcdf"), ("classic.nc", "scipy")):
        xr.Dataset({"x": ("a", [1.0])}).to_netcdf(tmp_path / name, engine=engine)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in (*before, tmp_path / "absent.xlsx"):
        with pytest.raises(longirt.LongirtError, match="another kind of file"):
            fit.save(path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    whole = (SAVED / "format1.nc").read_bytes()
    for name, content in (("model", whole), ("empty", b""), ("cut.nc", whole[:2000])):
        (tmp_path / name).write_bytes(content)
        fit.save(tmp_path / name)
        assert longirt.load(tmp_path / name).loglik == fit.loglik


def test_a_full_disk_costs_neither_the_fit_nor_the_earlier_file(tmp_path):
    """In a process of its own, where files may not grow past 50 kB."""
    pytest.importorskip("resource")
    script = """if True:
        import resource, sys, longirt
        fit = longirt.load(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        try:
            fit.save(sys.argv[1])
        except longirt.LongirtError as error:
            print(error, fit.loglik)
    """
    path = Path(shutil.copy(SAVED / "format1.nc", tmp_path))
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert "free space" in result.stdout and "-2182.16" in result.stdout
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == (SAVED / "format1.nc").read_bytes()


@pytest.mark.parametrize("place", ["longirt/draws.added", "longirt/draws.item", "longirt/table.0", "added"])
def test_a_small_file_with_a_huge_array(tmp_path, place):
    path = shutil.copy(SAVED / "format1.nc", tmp_path)
    with h5py.File(path, "r+") as file:
        file.pop(place, None)
        file.create_dataset(place, (10**9,), float, chunks=(1000,)).make_scale()
    start = time.process_time()
    if place == "added":  # loading reads nothing of the root group
        assert longirt.load(path).loglik == pytest.approx(-2182.16, abs=0.01)
    else:
        with pytest.raises(longirt.LongirtError, match=r"would take 8,000 MB, and the limit .* is 200 MB"):
            longirt.load(path)
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    "values",
    [
        pd.array([1, None, 2**60], "Int64"),
        pd.array([True, None, False], "boolean"),
        pd.array([0.5, None, 2], "Float64"),
        pd.array(["007", None, "é\0"], "str"),
        pd.array(["a", None, "b"], "string"),
        pd.Index([7, "7", np.nan], dtype=object),
        pd.Categorical(["b", None, "a"], ["b", "unused", "a"], ordered=True),
        pd.to_datetime(["2020-03-01", None, "2020-10-01"]).tz_localize("Europe/Rome"),
        pd.period_range("2020-01", periods=3, freq="M"),
        np.array([True, False, True]),
    ],
    ids=lambda values: str(values.dtype),
)
def test_any_column_or_index(values):
    for index in (pd.Index(values), pd.MultiIndex.from_arrays([values, [1, 1, 2]], names=["a", None])):
        frame = pd.DataFrame({"x": pd.Series(values)}).set_axis(index)
        record, arrays = pack_table(frame)
        pd.testing.assert_frame_equal(unpack_table(json.loads(json.dumps(record)), arrays), frame)


def test_options_in_the_forms_that_users_give():
    anchors = pd.DataFrame({"item": ["q1", "q2"], "a": [1.5, 2.0], "b1": [-1, 0.5], "b2": [0.3, np.nan]})
    key = pd.Series({"q2": "B", "q1": "A"})
    given = {"categories": {1: "Never", 2: "Often"}, "item_effects": {"q3": "week"}, "reverse": True}
    assert through_json(Options(priors="paper")).paper_priors
    again = through_json(Options(**given, anchors=anchors, key=key, missing={"q1": np.array([8, 9])}))
    assert replace(again, anchors=None, key=None) == Options(**given, missing={"q1": [8, 9]})
    pd.testing.assert_frame_equal(again.anchors, anchors)
    pd.testing.assert_series_equal(again.key, key)


@pytest.mark.parametrize(
    "prior",
    [
        lambda: dist.StudentT(3, 0, np.array([1, 2.5])),
        lambda: dist.InverseGamma(2, 3),
        lambda: dist.TruncatedNormal(1, 2, low=0).expand([2]).to_event(1),
        lambda: dist.MultivariateNormal(np.zeros(2), np.array([[1, 0.5], [0.5, 2]])),
        lambda: dist.LKJCholesky(2, 3.0),
    ],
)
def test_priors_keep_their_density(prior):
    with jax.enable_x64(True):
        given = prior()
        again = through_json(Options(priors={"coef": {"week": given}})).replaced_priors["week"]
        value = np.array([[1, 0], [0.6, 0.8]]) if len(given.event_shape) == 2 else np.array([0.3, 1.2])
        np.testing.assert_allclose(again.log_prob(value), given.log_prob(value), rtol=1e-12)


def test_a_prior_that_cannot_be_stored_is_never_replaced_by_another():
    class Normal(dist.Normal):
        pass

    with pytest.warns(longirt.LongirtWarning, match="cannot be stored"):
        again = through_json(Options(priors={"coef": Normal(0, 1)}))
    with pytest.raises(longirt.LongirtError, match="could not hold"):
        longirt.build(FORMULA, trial(), priors=again.priors)


def test_foreign_cut_and_changed_files(tmp_path):
    path, whole = tmp_path / "fit.nc", (SAVED / "format1.nc").read_bytes()
    with h5py.File(SAVED / "format1.nc") as file:
        at = file["longirt/draws.item"].id.get_chunk_info(0).byte_offset + 6
    changed = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    xr.Dataset({"x": ("a", [1])}).to_netcdf(path, engine="h5netcdf")
    for content in (path.read_bytes(), b"", b"id,q1\n", pickle.dumps([1]), whole[:-100], whole[:2000], changed):
        path.write_bytes(content)
        with pytest.raises(longirt.LongirtError, match="not a whole longirt fit"):
            longirt.load(path)
    with pytest.raises(longirt.LongirtError, match="There is no file"):
        longirt.load(tmp_path)


def test_a_newer_format(tmp_path):
    with h5py.File(shutil.copy(SAVED / "format1.nc", tmp_path), "r+") as file:
        file.attrs["longirt_format"] = 99
    with pytest.raises(longirt.LongirtError, match="Upgrade"):
        longirt.load(tmp_path / "format1.nc")


def test_a_saved_formula_may_call_known_transforms_only(tmp_path):
    fit = fitted("score")
    recipe = replace(fit.recipe, formula="q1:q5 ~ print(week) + (1 | id)")
    with pytest.raises(longirt.LongirtError, match="formulas do not allow"):
        reloaded(replace(fit, specification=replace(fit.specification, recipe=recipe)), tmp_path)


def test_format_1_gives_the_numbers_recorded_when_it_was_written():
    """The file holds simulated data. Never write it again: it stands for the files that users keep."""
    fit, recorded = longirt.load(SAVED / "format1.nc"), json.loads((SAVED / "format1.json").read_text())
    assert fit.loglik == recorded["loglik"]
    summary = fit.summary()
    for label, row in recorded["summary"].items():
        assert summary.loc[label, ["estimate", "se"]].tolist() == pytest.approx(row, rel=1e-6)
    assert fit.traits()["estimate"].head(6).tolist() == pytest.approx(recorded["traits"], abs=0.01)
    xr.testing.assert_allclose(fit.posterior, xr.load_dataset(SAVED / "format1.nc"))


def test_anchors_that_an_earlier_release_misread_are_kept_and_pointed_out():
    intercepts = pd.DataFrame({"a1": [2.0], "d3": [-1.0], "d2": [0.0], "d1": [1.0]}, ["q1"])
    as_given = options_to_json(Options(anchors=intercepts))
    with pytest.warns(longirt.LongirtWarning, match="fit it again"):
        loaded = options_from_json(as_given, fitted("score").recipe.coding)
    assert loaded.anchors == {"q1": (2.0, [-1.0, 0.0, 1.0])}
