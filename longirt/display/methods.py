"""A methods paragraph for a paper."""

import platform
from importlib.metadata import version

from longirt.model.item_family import item_sentences
from longirt.model.named import MODELS
from longirt.model.testlets import named_testlets
from longirt.results.core.fitted import Fitted
from longirt.wording import counted

_LIBRARIES = ("longirt", "jax", "numpyro", "numpy", "scipy", "pandas", "formulaic", "statsmodels")


def paragraph(fit: Fitted) -> str:
    recipe = fit.recipe
    sizes = fit.sizes
    repeated = sizes.rows > sizes.persons
    items = counted(len(recipe.items), "item")
    responses = items if recipe.has_items else f"the {recipe.score} of {items}"
    title = MODELS[fit.specification.name].title
    uneven = (
        "Persons' variation and each item's course could differ by arm, shrunk towards a common effect."
        if recipe.has_items
        else "Each arm had its own covariance of the persons' effects."
    )
    sentences = [
        f"We analysed {responses if len(recipe.items) > 1 else recipe.items[0]} from {counted(sizes.persons, 'person')}"
        + f" at {sizes.rows:,} visits in all" * repeated
        + f" with the {title if '-' in title.split()[0] else title.lower()}, specified as {recipe.formula}.",
        "The arms were constrained to be equal at baseline." * recipe.randomized,
        uneven * (fit.specification.arms is not None),
        "Published item parameters were held fixed." * (fit.options.anchors is not None),
        *(f"Item {item} had effects of its own for {terms}." for item, terms in recipe.item_effects.items()),
        *item_sentences(recipe, fit.options),
        f"The logarithm of each person's scale followed {recipe.person_scale}." * bool(recipe.person_scale),
        *dependence(fit),
        _estimation(fit),
        "Means and contrasts were averaged over the random effects and the enrolled persons' covariates.",
        f"Their errors were clustered by {recipe.cluster or 'person'}." * (fit.estimate.clustering is not None),
        f"Missing {'visits and ' * repeated}answers were assumed to be missing at random, and none was imputed."
        if recipe.has_items
        else "Missing scores were assumed to be missing at random."
        + " A visit with at least half of the items answered was prorated." * (len(recipe.items) > 1),
    ]
    return " ".join(filter(None, sentences))


def dependence(fit: Fitted) -> list[str]:
    """What the model assumes of a person's visits and items, beyond the person's effects."""
    recipe = fit.recipe
    sentences = [f"A person's visits with the same {key[-1]} shared a random level." for key in recipe.periods]
    if serial := recipe.parsed.serial:
        by = " and ".join(serial.groups.variables)
        restart = recipe.periods[fit.structure.serial_within - 1][-1] if fit.structure.serial_within else ""
        sentences.append(
            f"A person's visit terms had a correlation that decayed exponentially with their distance in {serial.time}"
            + f", at a rate for each {by}" * bool(by)
            + f", within each {restart}" * bool(restart)
            + "."
        )
    if recipe.visit_scale:
        sentences.append(f"The logarithm of the SD from visit to visit followed {recipe.visit_scale}.")
    if not fit.options.visit_term:
        sentences.append("The trait had no term that was new at each visit.")
    testlets = named_testlets(fit.options.testlets).values()
    return sentences + [f"Items {', '.join(items)} shared a residual within each visit." for items in testlets]


def _estimation(fit: Fitted) -> str:
    estimate = fit.estimate
    unit = fit.recipe.cluster or "person"
    if fit.method == "nuts":
        statistics = estimate.statistics
        has_tree = statistics["tree_depth"].max() > 1
        transition = "NumPyro's No-U-Turn transition" if has_tree else "trajectories of jittered length"
        return (
            f"The posterior was sampled by Hamiltonian Monte Carlo, with {transition} "
            f"({counted(estimate.n_chains, 'chain')} of {fit.n_draws // estimate.n_chains:,} draws, with a mean of "
            f"{statistics['n_steps'].mean():.1f} steps), under the priors listed above. Estimates are posterior means "
            "with equal-tailed intervals."
        )
    integration = "in closed form" if fit.structure.family.is_normal else "numerically"
    return (
        f"The parameters were estimated by {'restricted' if fit.method == 'reml' else 'marginal'} maximum likelihood, "
        f"with the persons' effects integrated out {integration}. The intervals come from the estimates' "
        f"{f'covariance clustered by {unit}' if estimate.robust else 'asymptotic covariance'}, with t tails."
        + f" Persons were weighted by {fit.recipe.weights}."
        * bool(fit.recipe.weights)
    )


def software() -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return f"This report was made with {versions} and Python {platform.python_version()}."
