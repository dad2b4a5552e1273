"""Runs that overlap or are killed. A run looks at its folder, fits, and then writes, and these steps interleave."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Barrier

import pytest

import longirt
from longirt.cli import output
from longirt.cli.output import results_folder, write_results
from tests.simulated import fitted


@pytest.fixture(autouse=True)
def fits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [replace(fitted("score"), notes=(name,)) for name in ("first", "second")]


def saved():
    return {path.parent.name: longirt.load(path).notes[0] for path in Path().glob("*/fit.nc")}


def test_overlapping_runs_get_a_folder_each(fits):
    folders = [results_folder(None, "trial-fit") for _ in fits]
    for fit, folder in zip(fits, folders, strict=True):
        write_results(fit, folder, report=False)
    assert saved() == {"trial-fit": "first", "trial-fit-2": "second"}


@pytest.mark.parametrize("used_before", [False, True])
def test_overlapping_runs_with_one_named_folder_keep_both_results(fits, used_before):
    if used_before:
        write_results(fits[1], results_folder(Path("out"), ""), report=False)
    first, second = (results_folder(Path("out"), "") for _ in fits)
    write_results(fits[0], first, report=False)
    with pytest.raises(longirt.LongirtError, match=r"Another run .* these results are in '.*out-2'"):
        write_results(fits[1], second, report=False)
    assert saved() == {"out": "first", "out-2": "second"}


def test_runs_that_write_at_the_same_instant_lose_nothing(fits, monkeypatch):
    folders = [results_folder(Path("out"), "") for _ in fits]
    look = output._results_in
    both_staged = Barrier(2, timeout=60)

    def look_together(folder):
        if folder.name == "out":
            both_staged.wait()
        return look(folder)

    monkeypatch.setattr(output, "_results_in", look_together)
    with ThreadPoolExecutor(2) as pool:
        for fit, folder in zip(fits, folders, strict=True):
            pool.submit(write_results, fit, folder, report=False)
    assert sorted(saved().values()) == ["first", "second"] and not list(Path().glob("*/*.partial"))


def test_nothing_is_on_the_disk_while_the_report_is_made(fits, monkeypatch):
    """That takes nearly all of the time after the fit, so it is when runs are killed."""
    monkeypatch.setattr(longirt.Fit, "report", lambda fit, path, **_: path.write_text(str(list(Path().rglob("*")))))
    write_results(fits[0], results_folder(None, "trial-fit"), report=True)
    assert Path("trial-fit/report.html").read_text() == "[]"


def test_the_next_run_removes_what_a_killed_one_left(fits):
    Path("out").mkdir()
    for name in ("fit.nc.0a1b2c3d.partial", "notes.partial"):
        Path("out", name).write_text("half")
    write_results(fits[0], results_folder(Path("out"), ""), report=False)
    assert {path.name for path in Path("out").iterdir()} == {
        "fit.nc",
        "summary.csv",
        "traits.csv",
        "contrast.csv",
        "notes.partial",
    }
