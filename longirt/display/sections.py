"""What the report says, in order. A part that does not apply to a fit yields nothing."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from longirt.checks.dropout import dropout
from longirt.data.caught import caught_warnings
from longirt.data.tallies import item_table
from longirt.display import (
    check_plots,
    item_plots,
    item_sections,
    methods,
    plan_sections,
    style,
    subscale_sections,
    trend_plots,
)
from longirt.display.blocks import Block, Blocks, Note, Part, Request, RequestError
from longirt.display.notebook import estimates
from longirt.display.pictures import SIZE, Gallery, picture
from longirt.display.sources import checked, outcome
from longirt.display.tables import Table, contrast_table, cross_table, remarks, settings_of, table
from longirt.display.text import interval_name, label, number, total_name
from longirt.engines.sample.convergence import MAX_RHAT, MIN_ESS
from longirt.errors import LongirtError, LongirtWarning
from longirt.model.named import MODELS
from longirt.results.core.diagnostics import diagnose
from longirt.results.core.heterogeneity import findings
from longirt.results.core.occasions import occasions
from longirt.results.core.printed import heading
from longirt.results.population.contrast import contrast
from longirt.results.population.predict import predict
from longirt.results.scores.beside_scores import ANALYSES, chosen_analyses, compare_with_scores
from longirt.wording import counted

_MOST_LEADS = 4  # contrasts that are put in words
_SLOW = ("MixedLM", "GEE")  # statsmodels loops over the persons in Python
_MOST_FOR_STATSMODELS = 5000  # persons
_WORST = 20  # rows of a check's table


def _problems(request: Request) -> Blocks:
    yield from (Note("warning", problem) for problem in diagnose(request.fit).problems)


def _answer(request: Request) -> Blocks:
    fit = request.fit
    of = outcome(fit)
    name = total_name(fit) if of == "total" else "trait"
    if not fit.recipe.variables:
        if of == "total":
            mean = predict(fit, at={}, level="population", confidence=request.confidence).iloc[0]
            yield Note("lead", f"The expected {name} is {request.estimate(mean)}.")
        yield "The formula has no covariate, so there is nothing to compare."
        return
    asked = request.question(last=False)
    found = contrast(fit, **asked, of=of)
    variable = asked["variable"]
    time = fit.recipe.time
    settings = settings_of(found)
    final = "level" if variable == time else time
    leads = found[found[final] == found[final].iloc[-1]] if final in found else found
    if time in (variable, *settings) and found[final].nunique() > 1 and not fit.recipe.study.ordered:
        leads = leads[:0]
        yield Note("absent", f"No visit is singled out, since the order of {time!r} is not known. Give it in visits=.")
    leads = leads.dropna(subset="estimate")
    for row in leads.to_dict("records") if len(leads) <= _MOST_LEADS else ():
        where = "".join(f", at {column} = {label(row[column])}" for column in settings)
        sides = f"{variable} = {label(row['level'])} minus {variable} = {label(row['reference'])}"
        yield Note("lead", f"Difference in the expected {name}, {sides}{where}: {request.estimate(row)}.")
    visits = occasions(fit).visit
    is_default = time in (variable, *settings) and time not in (request.at or {})
    if is_default and fit.recipe.study.visits is None and visits.labels != visits.values:
        yield f"The planned visits are not known (visits=), so each {time} here is the median of a period."
    if of == "trait":
        yield "These items have no total score, so the answer is on the trait. key= or reverse= would give them one."
    if "baseline_difference" in found:
        yield "The differences include any that was there at baseline. contrast(change=True) takes that out."
    varies = found[found["se"] != 0]  # randomized arms are equal at baseline by design
    shown = (varies if len(varies) else found).drop(columns=["df", "baseline_difference"], errors="ignore")
    yield contrast_table(f"Differences by {variable}, in {request.unit}", shown, request.confidence)
    yield from remarks(found)


def _unevenness(request: Request) -> Blocks:
    """An item may fail the screen by its slope or thresholds while its level follows the common effect."""
    screen = request.invariances.get(str(request.fit.recipe.arm))
    has_failed = screen is not None and screen.items["flagged"].any()
    yield from (line for line in findings(request.fit) if not (has_failed and line.startswith("No item differs")))


def _trajectories(request: Request) -> Blocks:
    if request.fit.recipe.time is not None:
        caption = (
            f"Lines and bands: the fitted mean of everyone enrolled, with its {interval_name(request.confidence)}."
        )
        caption += (
            " Markers: the observed means. Bars: the 95% range that the model expects of the persons seen at that"
            " visit, given their earlier answers."
        ) * request.fit.outcome.has_totals
        if request.fit.outcome.has_totals and occasions(request.fit).on_another_form.any():
            caption += " Visits that lack an item have no observed total."
        yield Gallery([picture(caption, partial(trend_plots.trajectories, request.fit, confidence=request.confidence))])


def _course(request: Request) -> Blocks:
    """With several arms the trajectories' bands overlap, so the change from baseline leads where there is one."""
    return plan_sections.changes(request) if plan_sections.has_changes(request.fit) else _trajectories(request)


def _fitted_course(request: Request) -> Blocks:
    if plan_sections.has_changes(request.fit):
        yield from _trajectories(request)


def _sizes(request: Request) -> Blocks:
    fit = request.fit
    diagnostics = diagnose(fit)
    sizes = f"{counted(fit.sizes.persons, 'person')} and {counted(fit.sizes.rows, 'visit')}"
    if fit.recipe.has_items:
        sizes += f", with {counted(fit.sizes.responses, 'response')} to {counted(len(fit.recipe.items), 'item')}"
        sizes += f" and {diagnostics.missing_cells:,} skipped"
    yield f"{sizes}."
    for reason, count in diagnostics.left_out["reason"].value_counts().items():
        yield f"{counted(count, 'row')} left out: {reason}."


def _visits(request: Request) -> Blocks:
    recipe = request.fit.recipe
    seen = occasions(request.fit)
    if recipe.time or recipe.arm:
        counts = np.bincount(seen.cell, minlength=len(seen.cells())).reshape(len(seen.visit.labels), -1)
        names = [f"{recipe.arm} = {label(arm)}" if recipe.arm else "visits" for arm in seen.arm.labels]
        caption = "Visits with responses" + ", by period" * (seen.visit.labels != seen.visit.values)
        yield cross_table(caption, pd.DataFrame(counts, seen.visit.labels, names), recipe.time or "visit")


def _responses(request: Request) -> Blocks:
    design = request.fit.design
    coding = request.fit.recipe.coding
    if coding is not None:
        codes = design.rows.codes[design.answered]
        found = item_table(
            pd.DataFrame(codes >= 0, columns=list(coding.items)), coding, codes, design.used.score
        ).reset_index()
        caption = "Responses by item (floor, ceiling: share of answers there; item rest: correlation with the others)"
        yield table(caption, request.with_labels(found), folded=len(found) > _WORST)
        if coding.reversed:
            yield f"Reversed before fitting: {', '.join(coding.reversed)}."


def _model(request: Request) -> Blocks:
    fit = request.fit
    yield f"{MODELS[fit.specification.name].title}: {fit.recipe.formula}"
    yield from methods.dependence(fit)
    yield from estimates(fit, request.confidence)
    of_design = () if fit.stored_design is None else fit.design.notes
    yield from (note for note in diagnose(fit).notes if note not in of_design)
    if fit.priors:
        yield table("Priors", pd.DataFrame(fit.priors.items(), columns=["parameter", "prior"]), 2)
    else:
        is_shrunk = fit.specification.arms is not None and fit.recipe.has_items
        yield "Maximum likelihood uses no priors." + " Penalties shrink the terms of heterogeneity." * is_shrunk


def _convergence(request: Request) -> Blocks:
    diagnostics = diagnose(request.fit)
    yield f"{heading(request.fit)[-1]}."
    if diagnostics.rhat is not None:
        yield (
            f"These are the worst values over the model's parameters. R-hat should be under {MAX_RHAT}, the effective "
            f"sample sizes (ESS) over {MIN_ESS}, and no transition should diverge."
        )
    elif diagnostics.integration_error:
        yield f"A finer integration rule moves the log-likelihood by {number(diagnostics.integration_error)}."
    yield from _problems(request)


def _beside_scores(request: Request) -> Blocks:
    if not request.fit.outcome.has_totals:
        yield Note("absent", "These items have no total score to compare with.")
    elif request.fit.recipe.variables:
        asked = request.question(last=True)
        too_slow = _SLOW if request.fit.sizes.persons > _MOST_FOR_STATSMODELS else ()
        analyses = chosen_analyses(request.fit.recipe, None, (name for name in ANALYSES if name not in too_slow))
        found = compare_with_scores(request.fit, **asked, analyses=analyses)
        source = 'this fit\'s items ("items") and from' if request.fit.recipe.has_items else "several"
        yield (
            f"The same contrast from {source} analyses of the total: "
            'the same formula as a linear mixed model ("mixed", and "MixedLM" from statsmodels), a mixed model for '
            "repeated measures of the totals and of their change from baseline, analysis of covariance, and "
            "generalised estimating equations."
        )
        has_answer = found["estimate"].notna()
        if 0 < has_answer.sum() <= style.MAX_PANELS:
            size = style.size_for_rows(has_answer.sum(), SIZE[0])
            draw = partial(item_plots.draw_comparison, found, asked["variable"])
            yield Gallery([picture(f"Estimates with {interval_name(request.confidence)}s.", draw, size)])
        settings = found.columns[1 : list(found).index("estimate")]
        shown = found[has_answer].drop(
            columns=["df", "rows", *(name for name in settings if found[name].nunique() == 1)]
        )
        yield table(
            "The contrast by analysis, in points", shown, list(shown).index("estimate"), confidence=request.confidence
        )
        for analysis, note in found.loc[~has_answer, ["analysis", "note"]].drop_duplicates().values:
            yield Note("absent", f"No {analysis}: {note}")
        if too_slow:
            yield Note("absent", f"No {' or '.join(_SLOW)} for so many persons. compare_with_scores() gives them.")


def _checks(request: Request) -> Blocks:
    fit = request.fit
    found = checked(fit)
    lines = found.statement.splitlines()
    yield from (Note("warning", line) if n < len(found.misfits) else line for n, line in enumerate(lines))
    yield (
        "Each visit is judged given the same person's earlier answers. A correct model fails one or more checks in "
        "about 5% of studies, and in a large study a flagged misfit can be too small to matter."
    )
    plots = check_plots.applicable(fit)
    yield Gallery([picture(f"{plot.title}. {plot.reading}", plot.draw, (SIZE[0], plot.height)) for plot in plots])
    if len(found.items):
        yield table("Item fit", request.with_labels(found.items), folded=True)
    if len(pairs := found.item_pairs.sort_values("correlation", ascending=False).head(_WORST)):
        yield table("The pairs of items that agree most", request.with_labels(pairs), 2, folded=True)
    if request.ids:
        yield table("The persons who fit worst", found.persons.sort_values("p").head(_WORST))
    elif "persons" in found.misfits:
        yield Note("absent", "This page names no person. report(path, ids=True) lists those who fit worst.")


def _invariance(request: Request) -> Blocks:
    for variable, found in request.invariances.items():
        flagged = found.items["flagged"].any()
        finding, *advice = found.statement.splitlines()
        yield Note("warning", " ".join([finding, *advice])) if flagged else finding
        recipe = request.fit.recipe
        if (found.item_effects, found.discrimination_effects) != (recipe.item_effects, recipe.discrimination_effects):
            yield "A fit with these items freed shows how far the answer moves."
        shifts = request.with_labels(found.effects)
        yield table(f"Shifts of single items with {variable}", shifts, 2, folded=True, confidence=request.confidence)


def _dropout(request: Request) -> Blocks:
    fit = request.fit
    if fit.sizes.rows == fit.sizes.persons:
        return
    found = dropout(fit)
    yield from found.statement.splitlines()
    if found.by_last_score["left"].any():
        for caption, rows, last in (
            ("visit", found.by_visit, "persons"),
            ("last score", found.by_last_score, "visits"),
        ):
            rows = rows if fit.recipe.arm else rows.drop(columns="arm")
            yield table(f"Dropout by {caption}", rows, list(rows).index(last), folded=len(rows) > _WORST)


def _methods(request: Request) -> Blocks:
    yield methods.paragraph(request.fit)
    yield methods.software()


_SHARED = ("Model", "Convergence", "Methods")  # by several traits
SECTIONS: dict[str, tuple[Part, ...]] = {
    "Answer": (
        _problems,
        _answer,
        plan_sections.named_contrasts,
        plan_sections.doubts,
        _unevenness,
        _course,
    ),
    "Responders": (plan_sections.responders,),
    "Subgroups": (plan_sections.subgroups,),
    "Sensitivity analyses": (plan_sections.leavers, plan_sections.tipping_points),
    "Data": (plan_sections.design, _sizes, _visits, _responses),
    "Model": (_model, _fitted_course),
    "Convergence": (_convergence,),
    "Comparison with scores": (_beside_scores,),
    "Checks": (_checks, _invariance),
    "Missing visits": (_dropout,),
    "Items": (item_sections.parameters, item_sections.rankings, item_sections.curves, item_sections.measurement),
    "Methods": (_methods,),
}


JOINT_SECTIONS: dict[str, tuple[Part, ...]] = {
    "Answer": (_problems, subscale_sections.answer),
    "Model": (_model,),
    "Convergence": (_convergence,),
    "Methods": (subscale_sections.method,),
}


def filled_sections(request: Request) -> dict[str, list[Block]]:
    """With several traits, what they share comes first, and then the rest for each."""
    subscales = request.fit.subscales
    chosen = {name: (request, parts) for name, parts in (JOINT_SECTIONS if subscales else SECTIONS).items()}
    for trait, fit in subscales.items():
        own = replace(request, fit=fit)
        chosen |= {f"{trait}: {name}": (own, parts) for name, parts in SECTIONS.items() if name not in _SHARED}
    return {name: blocks for name, section in chosen.items() if (blocks := _section(*section))}


def _section(request: Request, parts: tuple[Part, ...]) -> list[Block]:
    """The parts' blocks. Their refusals and warnings are for the page's reader, and each is given once."""
    blocks: list[Block] = []
    for part in parts:
        notes = []
        with caught_warnings(LongirtWarning) as caught:
            try:
                blocks += part(request)
            except RequestError:
                raise
            except LongirtError as reason:
                notes.append(Note("absent", f"Not shown: {reason}"))
        notes += [Note("warning", message) for message in caught]
        blocks += [note for note in dict.fromkeys(notes) if note not in blocks]
    return [_reworded(block, request.reword) for block in blocks]


def _reworded(block: Block, reword: Callable[[str], str]) -> Block:
    if isinstance(block, Note):
        return block._replace(text=reword(block.text))
    if isinstance(block, Table):
        columns = [
            column._replace(cells=list(map(reword, column.cells))) if column.heading == "note" else column
            for column in block.columns
        ]
        return block._replace(caption=reword(block.caption), columns=columns)
    return reword(block) if isinstance(block, str) else block
