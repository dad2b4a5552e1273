"""A command's one table and plot: printed, and written where the user says."""

import io
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from longirt.cli.options import advised
from longirt.cli.output import require_other_files
from longirt.errors import LongirtError
from longirt.wording import listed

TABLES = ".csv", ".tsv", ".xlsx", ".docx"
PLOTS = ".png", ".pdf", ".svg"
_WIDTH = 120  # characters


def require_places(out: Path | None, plot: Path | None, sources: Iterable[Path | None]) -> None:
    """Checked before the work takes its time."""
    from longirt.data.writing import checked_target

    for target, suffixes in ((out, TABLES), (plot, PLOTS)):
        if target is not None:
            if target.suffix.lower() not in suffixes:
                raise LongirtError(f"{target.name!r} cannot be written. End its name in one of {', '.join(suffixes)}.")
            checked_target(target)
    require_other_files([out, plot], sources)


def hand_over(fit: Any, table: Any, caption: str, confidence: float, out: Path | None) -> None:
    """A table of contrasts. Its remarks go below it, and a wide one is printed in parts."""
    from longirt.display.tables import contrast_table, remarks, without_remarks

    shown = without_remarks(table)
    labelled = shown.set_index(list(shown.loc[:, :"reference"]))
    lines = list(map(advised, remarks(table)))
    forms: Any = {name: _p_value for name in labelled if name == "p" or name.startswith("p_")} | {"df": "{:.1f}".format}
    text = labelled.to_string(
        formatters=forms, na_rep="", float_format="{:z.4f}".format, line_width=_WIDTH, sparsify=False
    )
    print(text, *lines, sep="\n")
    if out is not None:
        _write(table, out, contrast_table(caption, table, confidence, whole=True), [fit.recipe.formula, *lines])


def _p_value(p: float) -> str:
    return "<0.0001" if p < 0.0001 else f"{p:.4f}"


def hand_over_power(study: Any, out: Path | None) -> None:
    from longirt.display.tables import table

    print(study)
    with suppress(LongirtError):  # a study of the type I error has no sample size
        print(f"\nPersons for 80% power\n{study.sample_size().astype('string').fillna('').to_string()}")
    if out is not None:
        shown = table("Power", study.table, list(study.table).index("power"), whole=True)
        _write(study.table, out, shown, [study.question, study.formula])


def _write(table: Any, out: Path, as_text: Any, footnotes: list[str]) -> None:
    from longirt.data.writing import write_file, write_table

    if out.suffix.lower() == ".docx":
        from longirt.display.word import table_document

        write_file(out, table_document(as_text, footnotes))
    else:
        write_table(table, out)
    print(f"Wrote {out}", file=sys.stderr)


def plotted_trait(fit: Any, trait: str | None, plot: Path | None) -> dict[str, Any]:
    """The keyword that picks the one trait that a file can show."""
    if plot is None or not fit.subscales:
        if trait is not None:
            raise LongirtError("--trait chooses which of several traits --plot draws. Leave it out.")
        return {}
    if trait not in fit.subscales:
        raise LongirtError(f"--plot draws one trait. Name it in --trait: {listed(fit.subscales)}.")
    return {"trait": trait}


def write_plot(draw: Callable[[], Any], path: Path | None) -> None:
    """`draw` returns axes or a figure."""
    if path is None:
        return
    import numpy as np
    from matplotlib import pyplot

    from longirt.data.writing import write_file

    pyplot.switch_backend("agg")
    figure = np.ravel(draw())[0].figure
    file = io.BytesIO()
    figure.savefig(file, format=path.suffix.lower()[1:], dpi=150)
    pyplot.close(figure)
    write_file(path, file.getvalue())
    print(f"Wrote {path}", file=sys.stderr)
