"""The posterior: find its mode, whiten it there, and sample."""

from functools import partial
from importlib import import_module
from threading import Thread

import numpy as np
from tqdm.auto import tqdm

from longirt.engines.estimate import Estimate
from longirt.engines.optimize.coordinates import Coordinates, free_values
from longirt.engines.optimize.mode import posterior_mode
from longirt.engines.optimize.objective import Mode
from longirt.engines.optimize.stretch import has_long_series
from longirt.engines.sample.convergence import Convergence, convergence
from longirt.engines.sample.general_target import general_target
from longirt.engines.sample.grid_target import grid_target
from longirt.engines.sample.joint_target import joint_target
from longirt.engines.sample.nuts import Sampler
from longirt.engines.sample.shape import Shape
from longirt.engines.sample.whitening import Target, Whitened
from longirt.engines.sensitivity import clustering, sensitivities
from longirt.integration.posterior.likelihood import Route, marginal_for
from longirt.integration.routes.general.marginal import GeneralMarginal
from longirt.integration.routes.grid.marginal import GridMarginal, shares_a_grid
from longirt.model.build import Model
from longirt.model.layout import assemble
from longirt.model.parameters import Parameters
from longirt.model.report import report, side_by_side
from longirt.runtime import cores, meanwhile

_LARGE = 200_000  # responses; beyond this the first round is shorter


def posterior(
    model: Model, *, n_chains: int, n_draws: int | None, seed: np.random.SeedSequence, progress: bool
) -> Estimate:
    """Without `n_draws`, go on until the chains have converged or reach the cap."""
    with tqdm(
        total=0, desc="Finding the mode", unit=" draws", leave=False, disable=not progress, mininterval=0.5
    ) as bar:
        marginal = marginal_for(model.specification.structure, model.data)
        with meanwhile(partial(_compile_ahead, model, bar)):
            mode, scale_slope = posterior_mode(model, marginal)
            density, latent_mask = _density(model, marginal, mode, scale_slope)
        entries = sensitivities(model, mode)

        def judge(draws: Parameters) -> Convergence:
            values = side_by_side(report(model.specification, (), draws))
            return convergence(values.reshape(n_chains, -1, values.shape[1]), np.isfinite(entries["robust_ratio"]))

        Thread(target=import_module, args=["arviz_stats.base"], daemon=True).start()  # slow, and XLA needs no Python
        bar.set_description("Sampling")
        first_round = max((2000 if model.data.observed.sum() < _LARGE else 1000) // n_chains, 100)
        sampler = Sampler(density, latent_mask, n_chains, seed, bar)
        sampler.start_at(mode.rivals)
        draws, statistics, judged = sampler.sample(judge, n_draws or first_round, extend=not n_draws)
    return Estimate(
        method="nuts",
        draws=draws,
        n_chains=n_chains,
        point=mode.parameters,
        n_parameters=model.n_parameters,
        converged=judged.passed and not statistics["diverging"].any(),
        entries=entries | judged._asdict(),
        statistics=statistics,
        clustering=clustering(model, mode, entries),
    )


def _density(model: Model, marginal: Route, mode: Mode, scale_slope: np.ndarray | None) -> tuple[Whitened, np.ndarray]:
    """Also which of its latent coordinates are not padding."""
    target: Target
    if isinstance(marginal, GridMarginal):
        target = grid_target(marginal, mode.parameters, mode.jacobian @ mode.root)
        latent_mask = np.zeros(0, bool)
    elif isinstance(marginal, GeneralMarginal):
        target, latent_mask = general_target(marginal, mode.parameters, scale_slope)
    else:
        target, latent_mask = joint_target(marginal, model.data, mode, scale_slope)
    return Whitened(mode.coordinates, Shape.normal(mode.free, mode.root), target), latent_mask


def _compile_ahead(model: Model, bar: tqdm) -> None:
    """One transition about the starting values, where the density's shapes can be foreseen before the mode is found."""
    structure = model.specification.structure
    layout = model.layout
    is_special = model.design.recipe.groups or model.replaced_priors or has_long_series(model)
    if is_special or cores() < 2 or model.data.observed.sum() >= _LARGE or shares_a_grid(structure, model.data):
        return
    free = free_values(layout, model.start)
    jacobian = np.eye(len(layout.constant), len(free))
    root = np.eye(len(free)) / 100
    parameters = assemble(layout, model.start)[0]
    mode = Mode(Coordinates(layout, model.priors), free, free, parameters, jacobian, root, root, root, False)
    scale_slope = np.zeros((len(model.persons), len(jacobian))) if structure.has_scale_residual else None
    density, latent_mask = _density(model, marginal_for(structure, model.data), mode, scale_slope)
    Sampler(density, latent_mask, 1, np.random.SeedSequence(0), bar)
