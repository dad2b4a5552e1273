"""The parts of a report that a trial's analysis plan names."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from longirt.checks.dropout import attended
from longirt.checks.tipping import tipping_point
from longirt.display import plan_plots, style
from longirt.display.blocks import Blocks, Note, Request, asked_for
from longirt.display.pictures import Gallery, picture
from longirt.display.plan_tables import OWN_RULE, by_assumption, by_subgroup, changes_from_baseline, compared_arms
from longirt.display.sources import checked, outcome
from longirt.display.tables import contrast_table, remarks, table
from longirt.display.text import interval_name, label, number, p_phrase, total_name
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import arm_places
from longirt.results.core.uncertainty import COLUMNS
from longirt.results.population.contrast import contrast
from longirt.results.population.leavers import ASSUMPTIONS
from longirt.wording import joined

_MOST_LISTED = 24  # visits
_MOST_ARMS = 8  # with a row of counts and a grid each


def design(request: Request) -> Blocks:
    """Each part with its source, so that a reader can check what was inferred."""
    fit = request.fit
    study = fit.recipe.study
    options = fit.options
    rows: list[tuple[str, Any, Any]] = [("Person", study.person, options.person), ("Time", study.time, options.time)]
    if study.time is not None:
        visits = joined(list(map(label, study.visits)), _MOST_LISTED) if study.visits else "not known"
        baseline = "none" if study.without_baseline else "not known" if study.baseline is None else study.baseline
        rows += [("Planned visits", visits, options.visits), ("Baseline", baseline, options.baseline)]
    if study.arms:
        control = "not known" if study.control is None else study.control
        rows += [("Arm", study.arm, study.arm), ("Arms", _arms(fit), None), ("Control", control, options.control)]
        rows += [("Persons change arms", "yes", None)] * study.crossover
    rows += [("Weights", fit.recipe.weights, options.weights), ("Clusters", fit.recipe.cluster, options.cluster)]
    found = [
        (part, label(value), "" if value == "not known" else "the data" if given is None else "declared")
        for part, value, given in rows
        if value is not None
    ]
    if study.arms:
        for part, holds, name in (
            ("Arms equal at baseline", fit.recipe.randomized, "randomized"),
            ("Treatment may work unevenly", fit.specification.arms is not None, "heterogeneity"),
        ):
            is_declared = getattr(options, name) != getattr(type(options), name)
            found.append((part, "yes" if holds else "no", "declared" if is_declared else "default"))
    if found:
        yield table("Design", pd.DataFrame(found, columns=["part", "value", "source"]), 3)
    yield from (f"{line}." for line in study.lines()[bool(study.time) + bool(study.arms) :])
    if fit.stored_design is not None:
        yield from fit.design.notes


def _arms(fit: Fitted) -> str:
    study = fit.recipe.study
    if study.crossover or fit.stored_design is None:
        return joined(list(map(label, study.arms)), _MOST_LISTED)
    sizes = np.bincount(arm_places(fit, study.arms) + 1, minlength=len(study.arms) + 1)[1:]
    return joined([f"{label(arm)} (n = {size:,})" for arm, size in zip(study.arms, sizes, strict=True)], _MOST_LISTED)


def named_contrasts(request: Request) -> Blocks:
    """Pooled doses, the average over visits, the standardized difference and non-inferiority."""
    fit = request.fit
    wanted: dict[str, dict[str, Any]] = {}
    if request.pool is not None and request.pool is not False:
        wanted["Pooled, with equal weights"] = {"pool": request.pool}
    if request.average:
        wanted["Averaged over visits"] = {"at": request.at, "average": True}
    if request.standardized:
        wanted["Standardized"] = {"standardized": request.standardized}
    if request.margin is not None:
        wanted[f"Non-inferiority, with a margin of {label(float(request.margin))}"] = {"margin": request.margin}
    for caption, keywords in wanted.items():
        with asked_for():
            found = contrast(fit, **request.question(last=True) | keywords, of=outcome(fit))
        if "margin" in keywords:
            yield from (_verdict(row, keywords["margin"]) for row in found.dropna(subset="estimate").to_dict("records"))
            found = found.drop(columns=["p", "p_adjusted", "p_joint"], errors="ignore")
        shown = found.drop(columns=["df", "level_mean", "reference_mean", "baseline_difference"], errors="ignore")
        yield contrast_table(f"{caption}, in {request.unit}", shown, request.confidence)
        yield from remarks(found)


def _rules_out(row: dict, margin: float) -> bool:
    return bool(row["upper"] < margin if margin > 0 else row["lower"] > margin)


def _verdict(row: dict, margin: float) -> Note:
    is_ruled_out = _rules_out(row, margin)
    return Note(
        "lead",
        f"{_sides(row)}: the interval {'rules out' if is_ruled_out else 'does not rule out'} the margin of "
        f"{label(float(margin))} (one-sided {p_phrase(row['p_margin'])}).",
    )


def _sides(row: Any) -> str:
    return f"{label(row['level'])} minus {label(row['reference'])}"


def doubts(request: Request) -> Blocks:
    """Misfit in the totals is misfit in what is compared, and an item that shifts moves the total without the trait."""
    fit = request.fit
    if not fit.recipe.variables or fit.stored_design is None:
        return
    found = checked(fit)
    failed = dict(zip(found.misfits, found.statement.splitlines(), strict=False))
    is_clustered = fit.estimate.clustering is not None or fit.estimate.robust
    lines = [failed[name] for name in ("totals", *["item_over_time"] * (not is_clustered)) if name in failed]
    lines += [
        screen.statement.splitlines()[0] for screen in request.invariances.values() if screen.items["flagged"].any()
    ]
    yield from (Note("warning", f"A failed check bears on this answer. {line}") for line in lines)


def has_changes(fit: Fitted) -> bool:
    """Whether there are totals at a known baseline and at planned visits after it, in a few arms that persons keep."""
    study = fit.recipe.study
    if not (fit.recipe.models_time and fit.outcome.has_totals and study.visits) or study.crossover:
        return False
    return study.baseline not in (None, study.visits[-1]) and len(study.arms) <= _MOST_ARMS


def changes(request: Request) -> Blocks:
    fit = request.fit
    study = fit.recipe.study
    if not has_changes(fit):
        return
    found = changes_from_baseline(fit, request.confidence)
    caption = (
        f"The fitted change from baseline of everyone enrolled, with its {interval_name(request.confidence)}. n counts "
        "the persons with a total then and at baseline."
    )
    yield Gallery([picture(caption, partial(plan_plots.draw_changes, fit, found), plan_plots.size_for_changes(found))])
    found = found if compared_arms(fit) else found.drop(columns="arm")
    labels = list(found).index("n")
    names = {"observed": "observed change", "sd": "SD", "estimate": "fitted change"}
    found = found.rename(columns=names | {"visit": study.time, "arm": study.arm})
    caption = f"Change from baseline in the {total_name(fit)}" + " (observed: unweighted)" * bool(fit.recipe.weights)
    yield table(caption, found, labels, confidence=request.confidence)


def subgroups(request: Request) -> Blocks:
    if request.by is None:
        return
    with asked_for():
        found = by_subgroup(request.fit, request.by, request.question(last=True) | {"of": outcome(request.fit)})
    draw = partial(plan_plots.draw_subgroups, found, request.unit, request.margin)
    caption = f"The arms compared within each subgroup's own persons, with {interval_name(request.confidence)}s."
    yield Gallery([picture(caption, draw, plan_plots.size_for_forest(found))])
    shown = found[["level", "reference", "factor", "subgroup", "persons", *COLUMNS, "p", "p_interaction"]]
    yield table(f"Differences within subgroups, in {request.unit}", shown, 4, confidence=request.confidence)
    yield from remarks(found)


def responders(request: Request) -> Blocks:
    for name, verb in (("fall_points", "fell"), ("rise_points", "rose")):
        if (points := getattr(request, name)) is None:
            continue
        with asked_for():
            found = contrast(request.fit, **request.question(last=True), **{name: points})
        yield (
            f"A responder's {total_name(request.fit)} {verb} from baseline by {label(float(points))} points or more. "
            "Fitted shares are of everyone enrolled. Observed shares are of those seen, which dropout can bias."
        )
        labels = found.loc[:, :"reference"]  # type: ignore[misc]
        shares = found.filter(regex="^(level|reference)_(mean|observed|seen)$")
        shares = shares[sorted(shares, key=lambda name: name.split("_")[0])]
        shares = shares.rename(columns=lambda name: name.replace("_mean", "_fitted"))
        yield contrast_table("Shares of responders", labels.join(shares), request.confidence)
        effects = (
            found[[*COLUMNS, "p"]].rename(columns={"estimate": "risk_difference"}).join(found.filter(like="_ratio"))
        )
        yield contrast_table("Responders compared", labels.join(effects), request.confidence)
        yield from remarks(found)


def _has_leavers(fit: Fitted) -> bool:
    recipe = fit.recipe
    is_trial = recipe.arm in recipe.variables and recipe.models_time and fit.outcome.has_totals
    return is_trial and fit.sizes.rows > fit.sizes.persons and attended(fit)[1]["left"].any()


def _last_visit(request: Request) -> Any:
    """Of those in `at`; None stands for the trial's."""
    given = (request.at or {}).get(str(request.fit.recipe.time))
    return None if given is None else np.ravel(np.array(given, object))[-1]


def leavers(request: Request) -> Blocks:
    fit = request.fit
    own_rule = None
    if request.leavers is None and not (compared_arms(fit) and _has_leavers(fit)):
        return
    with asked_for():
        arm = fit.recipe.require("arm")
        time = fit.recipe.require("time")
    when = _last_visit(request)
    end = {time: fit.recipe.require("visits")[-1] if when is None else when}
    asked = {"variable": arm, "at": end, "confidence": request.confidence}
    if request.leavers is not None and not (isinstance(request.leavers, str) and request.leavers in ASSUMPTIONS):
        with asked_for():
            own_rule = contrast(fit, **asked, leavers=request.leavers)
    found = by_assumption(fit, asked, own_rule)
    yield (
        "The answer assumes that those who left went on as others in their arm did, given their earlier answers "
        "(at-random). Here they follow the control arm instead: they lose the effect at once (jump-to-reference), "
        "count as controls throughout (copy-reference), or keep what they had gained (copy-increments)."
    )
    draw = partial(plan_plots.draw_forest, found, list(found["leavers"]), "points", request.margin, None)
    caption = f"Estimates with {interval_name(request.confidence)}s. Errors are those of repeated sampling."
    yield Gallery([picture(caption, draw, plan_plots.size_for_forest(found))])
    caption = f"Differences at {time} = {label(end[time])} by what became of leavers, in points"
    yield table(caption, found[["level", "reference", "leavers", *COLUMNS, "p"]], 3, confidence=request.confidence)
    if own_rule is not None:
        yield from (f"{OWN_RULE.capitalize()}. {line}" for line in remarks(own_rule))


def tipping_points(request: Request) -> Blocks:
    fit = request.fit
    confidence = request.confidence
    if not _has_leavers(fit):
        return
    time = fit.recipe.time
    grid = tipping_point(fit, _last_visit(request), shifted="each", confidence=confidence)
    arms = grid.groupby("level", observed=True, sort=False)
    caption = "The difference if leavers' totals are higher than predicted by so many points, in each arm."
    draws = [partial(plan_plots.draw_grid, rows, confidence) for _, rows in arms]
    yield Gallery([picture(caption, draw, plan_plots.GRID) for draw in draws[: style.MAX_PANELS]])
    for level, rows in arms:
        rows = rows[rows["reference_points"] == 0]
        unshifted = rows[rows["points"] == 0].iloc[0]
        yield _tipping_finding(unshifted, unshifted["lower"] * unshifted["upper"] > 0, "zero")
        whose = f"the leavers of {label(level)}"
        caption = f"{_sides(unshifted)} at {time} = {label(unshifted[time])}, by the points added to {whose}"
        yield table(caption, rows[["points", *COLUMNS]], folded=True, confidence=confidence)
    if (margin := request.margin) is not None:
        found = tipping_point(fit, _last_visit(request), points=[0], margin=margin, confidence=confidence)
        for row in found.to_dict("records"):
            yield _tipping_finding(row, _rules_out(row, margin), f"the margin of {label(float(margin))}")


def _tipping_finding(row: Any, is_ruled_out: bool, value: str) -> str:
    whose = f"the leavers of {label(row['level'])}"
    if not is_ruled_out:
        finding = f"the interval does not rule out {value}, even without a shift"
    elif pd.isna(row["tipping_points"]):
        finding = f"no shift of {whose} by up to 4 SDs or logits makes the interval reach {value}"
    else:
        finding = f"the interval reaches {value} if {whose} are shifted by {number(row['tipping_points'])} points"
    return f"{_sides(row)}: {finding}."
