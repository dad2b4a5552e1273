"""Priors as NumPyro distributions: the defaults, the user's replacements, and the way to unconstrained values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.transforms import biject_to

from longirt.errors import LongirtError
from longirt.model.layout import Layout, Prior, Site
from longirt.model.parameters import Array
from longirt.model.shared_scale import LogSphericalT, SharedExponential, SphericalT

_MEANINGS = {
    "coef": "on each whitened term, in SDs of the trait or score (logits for one item)",
    "item_coef": "on each whitened term, in logits",
    "scale_coef": "on each whitened term",
    "threshold": "on each item's middle threshold, at the mean of the covariates",
    "difficulty": "on each item's middle difficulty, at the mean of the covariates",
    "discrimination_coef": "on each standardised term",
    **dict.fromkeys(("loading", "continuous_intercept"), "for continuous items, centred and rescaled to an SD of 2.5"),
    "uniqueness": "on the residual SD of those",
    "count_intercept": "on ln(mean), at the mean of the covariates",
    "spread": "on each arm's loadings beyond the common ones, for each whitened term",
    "item_deviation": "on each item's effects beyond the common one, for each whitened term",
    "serial_log_odds": "on the log odds of the serial correlation over the median gap",
    "visit_scale_coef": "on each whitened term",
    "visit_scale_link": "on the whitened effects' loadings on the person's visit scale",
    "person_factor": "on the whitened effects' Cholesky factor",
    "shared_loadings": "on earlier traits' normals, reweighted so that the order of the traits does not matter",
    "group_factor": "on the whitened effects' Cholesky factor",
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pooled:
    """A prior whose arguments include earlier sites, given by name."""

    kind: str = field(metadata={"static": True})
    arguments: tuple[str | float, ...] = field(metadata={"static": True})
    size: int = field(metadata={"static": True})


def distribution(prior: Any, earlier: Mapping[str, Array]) -> dist.Distribution:
    if not isinstance(prior, Pooled):
        return prior
    arguments = (earlier.get(value, 1.0) if isinstance(value, str) else value for value in prior.arguments)
    return getattr(dist, prior.kind)(*arguments, validate_args=False).expand((prior.size,))


def resolve_priors(sites: Sequence[Site], defaults: Mapping[str, Prior], replaced: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := [name for name in replaced if name not in defaults or name == "group_residual"]:
        known = [name.replace("_factor", "_sd") for name in defaults if name != "group_residual"]
        raise LongirtError(
            f"priors= names {', '.join(map(repr, unknown))}, which this model does not estimate. It takes priors on "
            f"{', '.join(known)}, and on single terms by name."
        )
    with jax.enable_x64(True):
        return {
            site.name: _replacement(site, defaults[site.name], replaced[site.name])
            if site.name in replaced
            else _default(site, defaults[site.name])
            for site in sites
        }


def _default(site: Site, prior: Prior) -> Any:
    if prior.kind == "LKJCholesky":
        return dist.LKJCholesky(math.isqrt(site.size))
    if prior.kind == "SharedExponential":
        df, scale = prior.arguments
        return SharedExponential(float(df[0]), scale)
    if spherical := {"SphericalT": SphericalT, "LogSphericalT": LogSphericalT}.get(prior.kind):
        return spherical(*(float(value[0]) for value in prior.arguments), size=site.size)
    if any(isinstance(value, str) for value in prior.arguments):
        arguments = tuple(value if isinstance(value, str) else float(value[0]) for value in prior.arguments)
        return Pooled(prior.kind, arguments, site.size)
    return getattr(dist, prior.kind)(*prior.arguments, validate_args=False)


def _replacement(site: Site, default: Prior, prior: Any) -> dist.Distribution:
    if not isinstance(prior, dist.Distribution) or prior.is_discrete:
        raise LongirtError(f"The prior for {site.name!r} must be a continuous NumPyro distribution, not {prior!r}.")
    if default.kind == "LKJCholesky":
        if prior.support is not dist.constraints.corr_cholesky or math.prod(prior.shape()) != site.size:
            raise LongirtError(f"The prior for {site.name!r} must be like LKJCholesky({math.isqrt(site.size)}, 2).")
        return prior
    if prior.shape() not in ((), (site.size,)) and (prior.event_shape or prior.shape() != (1,)):
        raise LongirtError(f"The prior for {site.name!r} has shape {prior.shape()}. Give one value or {site.size}.")
    if (site.role == "positive" or site.name.endswith("_sd")) and np.any(
        np.asarray(getattr(prior.support, "lower_bound", -1)) < 0
    ):
        raise LongirtError(f"{site.name!r} is positive. Give it a prior on positive numbers, such as HalfNormal.")
    return prior if prior.shape() == (site.size,) else prior.expand((site.size,))


def _free_shape(prior: dist.Distribution) -> tuple[int, ...]:
    return biject_to(prior.support).inverse_shape(prior.shape())


def constrain(layout: Layout, priors: Mapping[str, Any], free: Array) -> tuple[Array, Array]:
    """The sites' values end to end, and the log prior density of the unconstrained values `free`."""
    values: dict[str, Array] = {}
    log_density = 0.0
    start = 0
    for site in layout.sites:
        prior = distribution(priors[site.name], values)
        shape = _free_shape(prior)
        transform = biject_to(prior.support)
        part = free[start : start + math.prod(shape)].reshape(shape)
        start += part.size
        values[site.name] = value = transform(part)
        log_density += prior.log_prob(value).sum() + transform.log_abs_det_jacobian(part, value).sum()
    return jnp.concatenate([value.ravel() for value in values.values()]), log_density


def unconstrain(layout: Layout, priors: Mapping[str, Any], values: Array) -> list[jax.Array]:
    """Each site's unconstrained values. One outside its prior's support gives zero."""
    parts = []
    for site in layout.sites:
        prior = distribution(priors[site.name], {})
        part = biject_to(prior.support).inv(values[layout.slice_of(site.name)].reshape(prior.shape())).ravel()
        parts.append(jnp.where(jnp.isfinite(part), part, 0.0))
    return parts


def describe_priors(layout: Layout, defaults: Mapping[str, Prior], replaced: Mapping[str, Any]) -> dict[str, str]:
    def shown(value: Any) -> str:
        if isinstance(value, str):
            return value
        low = np.min(value)
        high = np.max(value)
        return f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"

    def call(kind: str, arguments: Any) -> str:
        return f"{kind}({', '.join(map(shown, arguments))})"

    described = {}
    for name, default in defaults.items():
        if name in replaced:
            prior = replaced[name]
            known = [getattr(prior, argument) for argument in prior.arg_constraints if hasattr(prior, argument)]
            described[name] = f"{call(type(prior).__name__, known)}, yours"
        elif name != "group_residual":
            described[name] = f"{call(*default)} {_MEANINGS.get(name.rpartition(': ')[2], '')}".strip()
    if layout.unit_variance or (layout.coupling is not None and layout.coupling.in_unit.any()):
        described["all random terms"] = "rescaled together to a total variance of 1"
    return described
