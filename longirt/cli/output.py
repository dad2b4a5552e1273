"""The folder of results that a fit leaves."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import chain, count, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from longirt.cli.options import reworded
from longirt.errors import LongirtError

_FILES = "fit.nc", "summary.csv", "traits.csv", "contrast.csv", "report.html"
_FIT, _SUMMARY, _TRAITS, _CONTRAST, _REPORT = _FILES


class Folder(NamedTuple):
    """Where results are to go, and what was there when the run began."""

    path: Path
    is_named: bool  # by the user; otherwise `path` is the first of a numbered series
    found: set[tuple[str, int]]  # see `_results_in`


class _TakenError(Exception):
    """Another run has written to the folder."""


def results_folder(given: Path | None, default: str, *sources: Path | None) -> Folder:
    """The folder to write to, checked before the fit takes its time. By default one that does not exist yet."""
    folder = given.expanduser() if given else next(_unused(Path(default)))
    existing = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise LongirtError(f"{str(existing)!r} is not a folder that you can write to. Name another in --out.")
    require_other_files([folder / name for name in _FILES], sources)
    return Folder(folder if given else Path(default), given is not None, _results_in(folder))


def _unused(first: Path) -> Iterator[Path]:
    series = chain([first], (Path(f"{first}-{number}") for number in count(2)))
    return (folder for folder in series if not os.path.lexists(folder))


def _results_in(folder: Path) -> set[tuple[str, int]]:
    """The name and time of each result, whole or being written. Those come first, so a move cannot hide one."""
    unfinished = [path for name in _FILES for path in folder.glob(f"{name}.????????.partial")]
    found = set()
    for path in (*unfinished, *(folder / name for name in _FILES)):
        with suppress(OSError):
            found.add((path.name, path.stat().st_mtime_ns))
    return found


def require_other_files(targets: Iterable[Path | None], sources: Iterable[Path | None]) -> None:
    for target, source in product(filter(None, targets), filter(None, sources)):
        with suppress(OSError):  # one of them does not exist
            if target.expanduser().samefile(source.expanduser()):
                raise LongirtError(f"The results would replace the input {str(source)!r}. Name another place in --out.")


def write_results(
    fit: Any,
    folder: Folder,
    *,
    report: bool,
    save_data: bool = True,
    simulated: Any = None,
    table: Any = None,
    confidence: float = 0.95,
) -> None:
    """Print the fit and write its files. All are made in memory first, so a killed run leaves no data behind."""
    from longirt.data.writing import table_bytes, writing_to
    from longirt.results.storage.saved_fit import fit_bytes

    print(reworded(str(fit)), flush=True)
    files = {
        _FIT: fit_bytes(fit, data=save_data),
        _SUMMARY: table_bytes(fit.summary(confidence=confidence).rename_axis("parameter")),
        _TRAITS: table_bytes(with_ids(fit.traits(confidence=confidence), fit.design.frame if table is None else table)),
    }
    if (contrasts := _contrasts(fit, confidence)) is not None:
        files[_CONTRAST] = table_bytes(contrasts)
    if simulated is not None:
        files["simulated.csv"] = table_bytes(simulated)
    failure: Exception | None = None
    if report:
        try:
            files[_REPORT] = _page(fit, folder, confidence)
        except Exception as error:  # it must not cost the fit
            failure = error
    with writing_to(folder.path):
        try:
            place = _write_named(files, folder) if folder.is_named else _write_new(files, folder.path)
        except _TakenError:
            place = _write_new(files, folder.path.resolve())
            failure = LongirtError(
                f"Another run wrote to {str(folder.path)!r} during this one, so these results are in {str(place)!r}. "
                "Give each run its own --out."
            )
    print(f"Wrote {', '.join(files)} in {place}", file=sys.stderr)
    for name in (name for name in _FILES if name not in files and (place / name).exists()):
        print(f"Warning: {place / name} is from an earlier run.", file=sys.stderr)
    if failure:
        raise failure


def with_ids(traits: Any, table: Any) -> Any:
    """Led by the ids of the rows that they are for, and with those rows' places before any were filtered out."""
    from longirt.results.persons.ids import ROW, with_row_ids

    rows = table.iloc[traits[ROW]]
    return with_row_ids(traits.assign(**{ROW: rows.index.to_numpy()}), rows)


def _contrasts(fit: Any, confidence: float) -> Any:
    """The printed answer at every visit, where the fit has one."""
    from longirt.display.sources import question
    from longirt.results.population.headline import headline

    if headline(fit) is not None:
        with suppress(LongirtError):
            return fit.contrast(
                **question(fit, fit.recipe.arm or fit.recipe.time, None, last=False), confidence=confidence
            )
    return None


def _page(fit: Any, folder: Folder, confidence: float) -> bytes:
    from longirt.data.writing import checked_target

    if folder.is_named and folder.path.exists():
        checked_target(folder.path / _REPORT)
    print("Writing the report...", file=sys.stderr)
    with TemporaryDirectory() as scratch:
        fit.report(page := Path(scratch, _REPORT), confidence=confidence, reword=reworded)
        return page.read_bytes()


def _write_new(files: Mapping[str, bytes], first: Path) -> Path:
    """Only one run can make a folder, so each gets its own."""
    while True:
        with suppress(FileExistsError, _TakenError):
            (folder := next(_unused(first))).mkdir()
            return _write_named(files, Folder(folder, True, set()))


def _write_named(files: Mapping[str, bytes], folder: Folder) -> Path:
    """No file is moved into place until all are written. Of two runs, the later to look sees the other's files."""
    from longirt.data.writing import staged

    folder.path.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        own = [stack.enter_context(staged(folder.path / name, content)).name for name, content in files.items()]
        if not {entry for entry in _results_in(folder.path) if entry[0] not in own} <= folder.found:
            raise _TakenError
    for name, _ in folder.found:
        if name not in _FILES:  # left by a run that was killed
            (folder.path / name).unlink(missing_ok=True)
    return folder.path
