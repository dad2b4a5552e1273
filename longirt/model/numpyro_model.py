"""The model as a plain NumPyro function, non-centred, for users' own samplers and extensions."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from longirt.model.families.base import Family
from longirt.model.layout import Layout, assemble
from longirt.model.parameters import Array
from longirt.model.predictor import (
    Data,
    Predictor,
    Residuals,
    draw_responses,
    predictor_given,
    reported_trait,
    response_log_prob,
)
from longirt.model.priors import distribution
from longirt.model.report import report
from longirt.model.specification import Specification


class Responses(dist.Distribution):
    """The responses [row, item] given the predictor. A cell without a response has log-probability zero."""

    pytree_data_fields = ("item", "data", "at")
    pytree_aux_fields = ("family",)

    def __init__(self, family: Family, item: Array, data: Data, at: Predictor) -> None:
        self.family = family
        self.item = item
        self.data = data
        self.at = at
        super().__init__(batch_shape=data.response.shape, validate_args=False)

    @property
    def support(self) -> Any:
        return (
            dist.constraints.real
            if self.family.is_normal or self.family.has_numbers
            else dist.constraints.nonnegative_integer
        )

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return response_log_prob(self.family, self.item, self.data._replace(response=value), self.at).T

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        uniform = 1 - jax.random.uniform(key, sample_shape + self.batch_shape).reshape(-1, *self.batch_shape)
        draws = jax.vmap(lambda u: draw_responses(self.family, u, self.item, self.data.item_design, self.at))(uniform)
        return draws.reshape(sample_shape + self.batch_shape)


def numpyro_model(
    specification: Specification,
    group_levels: Sequence[Sequence[Any]],
    layout: Layout,
    priors: Mapping[str, Any],
    data: Data,
    observed: bool = True,
) -> None:
    """Sample sites end in `_raw`. Deterministic sites have the names and shapes of a fit's posterior, plus `trait`."""
    structure = specification.structure
    values: dict[str, Array] = {}
    for site in layout.sites:
        prior = distribution(priors[site.name], values)
        values[site.name] = numpyro.sample(f"{site.name}_raw", prior.to_event(len(prior.batch_shape)))
    parameters, log_prior = assemble(layout, jnp.concatenate([value.ravel() for value in values.values()]))
    if layout.unit_variance:
        numpyro.factor("radius", log_prior)
    for name, quantity in report(specification, group_levels, parameters.take(None)).items():
        numpyro.deterministic(name, quantity.values[0])

    def standard_normals(name: str, present: bool, shape: tuple[int, ...]) -> Array:
        if not present or 0 in shape:
            return jnp.zeros(shape)
        return numpyro.sample(f"{name}_raw", dist.Normal().expand(shape).to_event(len(shape)))

    present = (True, structure.has_visit_term, structure.has_scale_residual, True, True, True)
    shapes = Residuals.shapes(structure, data)._asdict()
    residuals = Residuals(*map(standard_normals, shapes, present, shapes.values(), strict=True))
    at = predictor_given(structure, parameters, data, residuals)
    numpyro.deterministic("trait", reported_trait(parameters, data, at))
    with numpyro.plate("row", len(data.person), dim=-2), numpyro.plate("item", data.response.shape[1], dim=-1):
        responses = Responses(structure.family, parameters.item, data, at)
        numpyro.sample("y", responses, obs=data.response if observed else None)
