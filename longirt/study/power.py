"""Power by simulation: the same trials analysed on their items and on their total."""

import numbers
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed
from joblib.parallel import LokyBackend, MultiprocessingBackend, get_active_backend
from tqdm.auto import tqdm

from longirt.arguments import require_choice, require_number
from longirt.data.answers import as_list
from longirt.errors import LongirtError
from longirt.model.build import build_model, checked_design
from longirt.model.options import Options
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import limited
from longirt.results.core.refit import fit_model
from longirt.results.population.contrast_arguments import check_margin
from longirt.results.scores.beside_scores import chosen_analyses, compare_with_scores
from longirt.study.arms import allocated
from longirt.study.journal import Journal
from longirt.study.plan import MAX_VISITS, Plan, planned
from longirt.study.power_curve import Power
from longirt.study.simulate import require_simulable

MAX_PERSONS = 100_000
MAX_REPLICATIONS = 100_000
MAX_SIZES = 100
MAX_TRIALS = 1_000_000
_TRIAL_RUN = 2000  # persons: enough that what is refused is the plan, not a chance gap in the answers
_NUMBERS = ["estimate", "se", "p"]
_DRAWS = 400  # or two for each parameter, which makes a linear function's standard error exact
_LEAST_IN_AN_ARM = 3
_TRIALS_FOR_A_WORKER = 40  # fewer do not repay its start and compilation


def power(
    source: str | Fitted | None = None,
    *,
    effect: Any,
    persons: Any = (100, 200, 300),
    visits: Any = None,
    allocation: Any = 1,
    dropout: Any = 0.0,
    dropout_odds: Any = 1.0,
    margin: float | None = None,
    adjust: str = "holm",
    analyses: Any = None,
    alpha: float = 0.05,
    replications: int = 200,
    seed: int = 0,
    n_jobs: int | None = None,
    file: str | Path | None = None,
    progress: bool = True,
    **truth: Any,
) -> Power:
    """The power of a randomized trial to show a difference, or non-inferiority, at its last visit, by sample size.

    Args:
        source: What the control arm is like: a fit, or a formula in `week`, `id` and perhaps `arm` whose parameters are
            given in `truth`. By default `longirt.simulate`'s invented scale. Only a source's first arm is used.
        effect: Treated minus control, in points of the total at the last visit; on the trait it grows evenly from
            baseline. Or a list with one difference for each visit after baseline. For several treated arms, a dict of
            those by name: `{"low": -1, "high": -2}`.
        persons: The sample sizes, all arms together.
        visits: The times of the visits, the baseline first. By default the source's.
        allocation: The arms' ratio, such as `[1, 2]`: a list with the control's first, or a dict by arm.
        dropout, dropout_odds: As in `longirt.simulate`: one value, or one for each arm as in `allocation`.
        margin: For non-inferiority: the difference to rule out, on the side that is worse, as in `Fit.contrast`.
        adjust: For several treated arms, `"holm"` or `"none"`.
        analyses: As in `Fit.compare_with_scores`. By default `"items"`, `"mixed"` and `"MMRM"`.
        alpha: The two-sided level of the test. A margin is tested one-sided, at half of it.
        replications: Trials for each sample size.
        seed: The same seed gives the same trials, whatever the number of workers.
        n_jobs: Worker processes, as in joblib. By default one on each core, or fewer for a small study. Inside
            `joblib.parallel_config`, its backend and number are used.
        file: Keeps each result as it comes. The same call then resumes, or adds sizes and replications.
        progress: Show a progress bar on standard error.
        **truth: `model` and the parameters, as in `longirt.simulate`. For a fit of several traits, `trait`.

    Returns:
        A `Power`, with a `table`, the `failures`, `sample_size(target)` and `plot()`.
    """
    check_margin(margin)
    require_choice("adjust", adjust, ("holm", "none"))
    effect = _listed_effects(effect)
    sizes = _checked_run(limited(persons, MAX_SIZES, "persons="), alpha, replications, seed, n_jobs)
    plan = planned(source, visits, effect, truth, allocation=allocation, dropout=dropout, dropout_odds=dropout_odds)
    if (fewest := np.bincount(allocated(sizes[0], plan.ratio), minlength=len(plan.arms)).min()) < _LEAST_IN_AN_ARM:
        raise LongirtError(
            f"persons={sizes[0]} leaves an arm with {fewest}, and each needs {_LEAST_IN_AN_ARM} or more."
        )
    require_simulable(sizes[-1] * len(plan.visits), len(plan.specification.recipe.items))
    names = chosen_analyses(plan.specification.recipe, analyses, ("items", "mixed", "MMRM"))
    checked_design(*plan.analysis(plan.trial(_TRIAL_RUN, np.random.default_rng(seed))))
    journal = Journal(file, (plan.identity(), names, int(seed), margin))
    wanted = list(product(range(replications), sizes))
    done = {(entry[0]["replication"], entry[0]["persons"]) for entry in journal.entries}
    tasks = [delayed(replicate)(plan, names, margin, seed, *task) for task in wanted if task not in done]
    results = _workers(n_jobs, len(tasks))(tasks)
    for entry in tqdm(results, "Trials", len(wanted), False, initial=len(wanted) - len(tasks), disable=not progress):
        journal.add(entry)
    rows = pd.DataFrame(row for entry in journal.entries for row in entry)
    keys = {"analysis": names, "level": plan.arms[1:], "persons": sizes, "replication": range(replications)}
    rows = rows.drop_duplicates(list(keys)).set_index(list(keys))
    trials = rows.reindex(pd.MultiIndex.from_product(list(keys.values()), names=list(keys))).reset_index()
    last = [own[-1] for own in (effect.values() if isinstance(effect, Mapping) else [effect])]
    return Power(
        trials if len(last) > 1 else trials.drop(columns="level"),
        plan.formula,
        f"{plan.time} {plan.visits[-1]}",
        dict(zip(plan.arms[1:], last, strict=True)) if len(last) > 1 else last[0],
        alpha,
        plan.note,
        margin,
        adjust,
        plan.ratio,
    )


def _listed_effects(effect: Any) -> Any:
    """An iterator can be read only once."""
    if isinstance(effect, Mapping):
        return {arm: limited(own, MAX_VISITS, "effect=") for arm, own in effect.items()}
    return limited(effect, MAX_VISITS, "effect=")


def _workers(n_jobs: int | None, n_trials: int) -> Parallel:
    """Tasks travel in memory, so that workers need no room on a disk."""
    backend, configured = get_active_backend()
    if n_jobs is None and configured is None and isinstance(backend, LokyBackend):
        n_jobs = max(1, min(cpu_count(), n_trials // _TRIALS_FOR_A_WORKER))
    if isinstance(backend, MultiprocessingBackend):  # it forks, which JAX does not survive; loky's processes are fresh
        return Parallel(n_jobs or configured, "loky", return_as="generator_unordered", max_nbytes=None)
    if not backend.supports_return_generator:
        raise LongirtError(
            f"joblib's {type(backend).__name__} cannot hand back results as they come. Use loky or Dask."
        )
    return Parallel(n_jobs, return_as="generator_unordered", max_nbytes=None)


def replicate(
    plan: Plan, analyses: list[str], margin: float | None, seed: int, number: int, persons: int
) -> list[dict[str, Any]]:
    """One trial's row for each analysis and treated arm. Its random numbers depend on nothing but the arguments."""
    data = plan.trial(persons, np.random.default_rng([seed, persons, number]))
    found = _analysed(plan, analyses, margin, *plan.analysis(data)) if "items" in analyses else {}
    # The item fit usually serves them all, but totals can be analysed where items are refused.
    if (rest := [name for name in analyses if name != "items"]) and all(row["failure"] for row in found.values()):
        found |= _analysed(plan, rest, margin, *plan.on_totals(data))
    return [
        {"analysis": name, "level": level, "persons": persons, "replication": number, **found[name, level]}
        for name, level in product(analyses, plan.arms[1:])
    ]


def _analysed(
    plan: Plan, analyses: list[str], margin: float | None, formula: str, data: pd.DataFrame, options: Options
) -> dict[tuple[str, Any], dict[str, Any]]:
    """By analysis and treated arm."""
    try:
        model = build_model(checked_design(formula, data, options), options, bayesian=False)
        fit = fit_model(model, "ml", draws=max(_DRAWS, 2 * len(model.start)))
        end = {plan.time: plan.visits[-1]}
        table = compare_with_scores(fit, plan.arm, end, levels=plan.arms, analyses=analyses, margin=margin)
    except (LongirtError, np.linalg.LinAlgError) as error:
        return dict.fromkeys(product(analyses, plan.arms[1:]), _failed(str(error)))
    if margin is not None:
        table["p"] = np.minimum(2 * table["p_margin"], 1)
    return {(row["analysis"], row["level"]): _outcome(row) for _, row in table.iterrows()}


def _outcome(row: pd.Series) -> dict[str, Any]:
    if not np.isfinite(row["p"]) or "NOT CONVERGED" in row["note"]:
        return _failed(row["note"] or "The contrast has no standard error.")
    return {name: float(row[name]) for name in _NUMBERS} | {"failure": ""}


def _failed(reason: str) -> dict[str, Any]:
    return dict.fromkeys(_NUMBERS, np.nan) | {"failure": reason}


def _checked_run(persons: Any, alpha: Any, replications: Any, seed: Any, n_jobs: Any) -> list[int]:
    """The sample sizes in order."""
    require_number("alpha", alpha)
    if not 0 < alpha < 0.5:
        raise LongirtError(f"alpha={alpha!r} must be between 0 and 0.5, such as 0.05.")
    for size in as_list(persons) or [None]:
        require_number("persons", size, 6, MAX_PERSONS, whole=True)
    require_number("replications", replications, 1, MAX_REPLICATIONS, whole=True)
    require_number("seed", seed, 0, whole=True)
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise LongirtError(f"n_jobs={n_jobs!r} must be a number of workers, or -1 for one on each core.")
    sizes = sorted({int(size) for size in as_list(persons)})
    if (trials := len(sizes) * replications) > MAX_TRIALS:
        raise LongirtError(f"That is {trials:,} trials, and the limit is {MAX_TRIALS:,}. Give fewer replications=.")
    return sizes
