"""The commands."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import longirt
from longirt.cli import values
from longirt.cli.answers import hand_over, hand_over_power, plotted_trait, require_places, write_plot
from longirt.cli.options import Model, Run, Text, Texts, advised, reworded, with_groups
from longirt.cli.output import require_other_files, results_folder, with_ids, write_results
from longirt.cli.questions import At, Confidence, Margin, Measure, Plan, Question, Reference, Variable
from longirt.cli.source import Source

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_FORMULA = typer.Option("--formula", "-f", help="Such as 'q1:q9 ~ week * arm + (1 + week | id)'.", show_default=False)
Folder = Annotated[Path | None, typer.Option("--out", "-o", help="The folder for the results. By default a new one.")]
Saved = Annotated[Path, typer.Argument(help="A fit.nc that fit wrote.")]
Table = Annotated[Path | None, typer.Option("--out", "-o", help="A .csv, .tsv, .xlsx or .docx file to write.")]
Report = Annotated[bool, typer.Option(help="Write report.html, with checks and plots.")]
Trait = Annotated[Text, typer.Option(help="With several traits, the one that --plot draws.")]


@app.callback()
def longitudinal_irt() -> None:
    """Longitudinal mixed-effects item response theory."""


@app.command()
@with_groups
def describe(
    source: Source,
    options: Model,
    formula: Annotated[str | None, _FORMULA] = None,
    items: Annotated[str | None, typer.Option(help="In place of a formula: q1:q9, or a,b,c.")] = None,
    method: Annotated[str, typer.Option(help="That of the fit: nuts, ml or reml.")] = "nuts",
) -> None:
    """Show persons, visits, dropout, answers, and anything that fit would refuse."""
    if (formula is None) == (items is None):
        raise longirt.LongirtError("Give either --formula, or --items such as q1:q9.")
    items = items and items.replace(",", "+")
    text = formula or f"{items} ~ 1"
    keywords = options.keywords(_items(text))
    data, notes = source.table(text, keywords["missing"])
    description = longirt.describe(formula, data, items=items, method=method, **source.keywords(), **keywords)
    lines = {name: tuple(map(reworded, getattr(description, name))) for name in ("design", "notes")}
    print(*notes, replace(description, refusals=tuple(map(advised, description.refusals)), **lines), sep="\n")
    raise typer.Exit(1 if description.refusals else 0)


@app.command()
@with_groups
def fit(
    source: Source,
    options: Model,
    run: Run,
    formula: Annotated[str, _FORMULA],
    out: Folder = None,
    report: Report = True,
    save_data: Annotated[bool, typer.Option(help="Keep ids, covariates and responses in fit.nc.")] = True,
    confidence: Annotated[float, typer.Option(help="The intervals' level in the tables and the report.")] = 0.95,
) -> None:
    """Fit a model and print its summary. Save the fit, tables of estimates and traits, and a report."""
    from longirt.results.core.uncertainty import tails

    tails(confidence)
    keywords = options.keywords(_items(formula))
    data, notes = source.table(formula, keywords["missing"])
    folder = results_folder(out, f"{source.file.stem}-fit", source.file, source.subjects, options.anchors)
    result = longirt.fit(formula, data, **source.keywords(), **keywords, **vars(run))
    write_results(
        _with_notes(result, notes), folder, report=report, save_data=save_data, table=data, confidence=confidence
    )


def _with_notes(fit: Any, notes: list[str]) -> Any:
    """So that the saved fit and its report say which of the file's rows were left out."""
    design = replace(fit.design, notes=(*notes, *fit.design.notes))
    subscales = {name: _with_notes(part, notes) for name, part in fit.subscales.items()}
    return replace(fit, stored_design=design, notes=(*notes, *fit.notes), subscales=subscales)


@app.command()
@with_groups
def score(
    saved: Saved,
    source: Source,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A .csv, .tsv or .xlsx file to write.")] = None,
    confidence: Confidence = 0.95,
) -> None:
    """Estimate the trait for each row of a new file from a saved fit, without refitting."""
    from longirt.data.writing import write_table

    require_other_files([out], [source.file, source.subjects])
    fitted = longirt.load(saved)
    data, notes = source.table(fitted.recipe.formula, fitted.options.missing)
    for note in notes:
        print(note, file=sys.stderr)
    traits = with_ids(fitted.traits(data, confidence=confidence), data)
    if out is None:
        print(traits.to_string(index=False))
    else:
        write_table(traits, out)
        print(f"Wrote {out}", file=sys.stderr)


@app.command()
@with_groups
def contrast(
    saved: Saved,
    question: Question,
    measure: Measure,
    plan: Plan,
    information_anchored: Annotated[bool, typer.Option(help="With --leavers, keep the errors at random.")] = False,
    between_traits: Annotated[bool, typer.Option("--between-traits", help="Compare each two traits too.")] = False,
    out: Table = None,
    plot: Annotated[Path | None, typer.Option(help="With --by, a forest plot: .png, .pdf or .svg.")] = None,
    trait: Trait = None,
) -> None:
    """Compare the arms of a saved fit in points: by subgroup, pooled, as responders, or with leavers on control."""
    from longirt.display.text import contrast_unit

    require_places(out, plot, (saved, plan.subjects))
    fitted = longirt.load(saved)
    drawn = plotted_trait(fitted, trait, plot)
    keywords = question.keywords(fitted) | vars(measure) | plan.keywords(fitted)
    keywords["information_anchored"] = information_anchored
    by, *others = keywords.pop("by") or [None]
    if others or (plot and by is None):
        raise longirt.LongirtError("contrast takes one column in --by, and --plot needs it. report takes several.")
    if between_traits and not fitted.subscales:
        raise longirt.LongirtError("--between-traits needs a fit of several traits. Leave it out.")
    table = fitted.contrast(**keywords, by=by, **({"between_traits": True} if between_traits else {}))
    caption = f"Differences by {keywords['variable']}, in {contrast_unit(keywords)}"
    hand_over(fitted, table, caption, plan.confidence, out)
    write_plot(lambda: fitted.plot.forest(**keywords, by=by, **drawn), plot)


@app.command()
@with_groups
def compare_with_scores(
    saved: Saved,
    question: Question,
    analyses: Annotated[Texts, typer.Option(help="Such as items,MMRM-change,ANCOVA. By default all.")] = None,
    margin: Margin = None,
    confidence: Confidence = 0.95,
    out: Table = None,
) -> None:
    """Set a saved fit's contrast beside analyses of the total, such as the protocol's MMRM."""
    require_places(out, None, [saved])
    fitted = longirt.load(saved)
    options = {"analyses": values.split(analyses), "margin": margin, "confidence": confidence}
    table = fitted.compare_with_scores(**question.keywords(fitted), **options)
    table["note"] = (table["analysis"] + ": " + table["note"]).where(table["note"] != "", "")
    hand_over(fitted, table, "The contrast by analysis, in points", confidence, out)


@app.command()
@with_groups
def tipping_point(
    saved: Saved,
    at: Annotated[Text, typer.Option(help="The visit, such as 8 or week=8. By default the last.")] = None,
    points: Annotated[Texts, typer.Option(help="Added to leavers' totals, such as 0,2,4. By default a range.")] = None,
    shifted: Annotated[str, typer.Option(help="Whose leavers: level, reference, both, or each for a grid.")] = "level",
    reference: Reference = None,
    margin: Margin = None,
    confidence: Confidence = 0.95,
    out: Table = None,
    plot: Annotated[Path | None, typer.Option(help="The grid over both arms: .png, .pdf or .svg.")] = None,
    trait: Trait = None,
) -> None:
    """Show how different those who left would have to be to change a saved fit's answer."""
    require_places(out, plot, [saved])
    fitted = longirt.load(saved)
    drawn = plotted_trait(fitted, trait, plot)
    at = at and at.removeprefix(f"{fitted.recipe.time}=")
    options = {"points": values.numbers(points, "--points"), "reference": reference}
    options |= {"margin": margin, "confidence": confidence}
    table = fitted.tipping_point(at, shifted=shifted, **options)
    hand_over(fitted, table, "Differences in points, by the points added to leavers' totals", confidence, out)
    write_plot(lambda: fitted.plot.tipping_point(at, **options, **drawn), plot)


@app.command("report")
@with_groups
def write_report(
    saved: Saved,
    plan: Plan,
    out: Annotated[list[Path], typer.Option("--out", "-o", help="An .html page or a .docx file. Repeatable.")],
    title: Annotated[Text, typer.Option(help="The heading. By default the model's name.")] = None,
    label: Annotated[Texts, typer.Option(help="An item's wording, as in 'q1=Little interest'. Repeatable.")] = None,
    ids: Annotated[bool, typer.Option("--ids", help="List the persons who fit worst, by id.")] = False,
    variable: Variable = None,
    at: At = None,
) -> None:
    """Write a saved fit's report, with the subgroups, responders and other contrasts of an analysis plan."""
    require_other_files(out, [saved, plan.subjects])
    fitted = longirt.load(saved)
    options = {"title": title, "labels": values.assignments(label, "--label"), "variable": variable, "reword": reworded}
    fitted.report(out, ids, at=values.lists_by_name(at, "--at") or None, **options, **plan.keywords(fitted))
    print(f"Wrote {', '.join(map(str, out))}", file=sys.stderr)


@app.command()
@with_groups
def power(
    saved: Annotated[Path, typer.Argument(help="The fit.nc of a pilot study.")],
    effect: Annotated[list[str], typer.Option(help="In points at the last visit: -2, or by arm low=-1,high=-2.")],
    persons: Annotated[list[str], typer.Option(help="Sample sizes, all arms together, such as 200,300.")],
    allocation: Annotated[Texts, typer.Option(help="The arms' ratio, the control first: 1,2,2.")] = None,
    dropout: Annotated[Texts, typer.Option(help="The share who leave: 0.2, or by arm 0.1,0.2,0.3.")] = None,
    dropout_odds: Annotated[Texts, typer.Option(help="The odds ratio of leaving, per SD of the last total.")] = None,
    margin: Margin = None,
    adjust: Annotated[str, typer.Option(help="For several treated arms: holm or none.")] = "holm",
    analyses: Annotated[Texts, typer.Option(help="By default items,mixed,MMRM.")] = None,
    alpha: Annotated[float, typer.Option(help="Two-sided. A margin is tested at half of it.")] = 0.05,
    trait: Annotated[Text, typer.Option(help="With several traits, the one that the trial is planned for.")] = None,
    replications: Annotated[int, typer.Option(help="Trials for each sample size.")] = 200,
    seed: Annotated[int, typer.Option(help="The same seed gives the same trials.")] = 0,
    n_jobs: Annotated[int | None, typer.Option(help="Worker processes. By default one on each core.")] = None,
    file: Annotated[Path | None, typer.Option(help="Keeps the trials, so that the same command resumes.")] = None,
    out: Table = None,
    plot: Annotated[Path | None, typer.Option(help="The power curves: .png, .pdf or .svg.")] = None,
) -> None:
    """Find a trial's power by sample size, by simulating trials like a saved fit's control arm."""
    require_places(out, plot, [saved])
    by_arm = {"effect": effect, "allocation": allocation, "dropout": dropout, "dropout_odds": dropout_odds}
    study = longirt.power(
        longirt.load(saved),
        **{name: values.by_arm(texts, f"--{name.replace('_', '-')}") for name, texts in by_arm.items() if texts},
        persons=values.numbers(persons, "--persons"),
        margin=margin,
        adjust=adjust,
        analyses=values.split(analyses),
        alpha=alpha,
        replications=replications,
        seed=seed,
        n_jobs=n_jobs,
        file=file,
        **({} if trait is None else {"trait": trait}),
    )
    hand_over_power(study, out)
    write_plot(study.plot, plot)


@app.command()
@with_groups
def demo(
    run: Run,
    persons: Annotated[int, typer.Option(min=20, max=100_000, help="The size of the trial.")] = 200,
    out: Folder = None,
    report: Report = True,
) -> None:
    """Simulate a two-arm trial of a nine-item scale, fit it, and write the data, the results and a report."""
    from longirt.study.simulate import DEMO_FORMULA

    folder = results_folder(out, "longirt-demo")
    data = longirt.simulate(persons=persons, seed=run.seed)
    print(f"Simulated data: a two-arm trial of {persons} persons and a PHQ-9-sized scale, with invented parameters.\n")
    result = longirt.fit(DEMO_FORMULA, data, arm="arm", randomized=True, **vars(run))
    write_results(result, folder, report=report, simulated=data)


def _items(formula: str) -> tuple[str, ...]:
    from longirt.formula.language.syntax import parse_formula

    return parse_formula(formula).items
