"""Sample sites: the free parameters that priors are put on, and how they fill in `Parameters`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from longirt.model.parameters import Array, Parameters, by_row, size_of, unflatten
from longirt.model.subscales.coupling import Coupling, coupled, joined_factors, on_principal_axes

# The likelihood ignores the radius of the unscaled variance parameters. A tight prior on it changes nothing that is
# reported, and keeps the sampler from the origin, where their direction is undefined.
RADIUS_SD = 0.1
# A score's residual cannot be exactly zero in the likelihood. This share of its SD is a millionth of its variance.
LEAST_RESIDUAL = 1e-3
IN_THE_UNIT = ("person_factor", "visit_sd", "group_factor", "period_sd", "visit_scale_link")
_SMALL_VARIANCE = 0.02  # a share of the whole; so small a loading passes through zero freely

# Slopes all change sign when the trait does. Along a "ridge" value the likelihood may be level, and curved.
# A "root" is a signed square root of a variance, or an entry of a Cholesky factor.
Role = Literal["free", "positive", "slope", "ridge", "root"]


class Prior(NamedTuple):
    """A distribution of NumPyro's or of `shared_scale`'s by name, so that declaring a model needs no NumPyro.

    A text argument names a site.
    """

    kind: str
    arguments: tuple[Any, ...]


def shared(kind: Literal["SphericalT", "LogSphericalT", "SharedExponential"], *scales: float) -> Prior:
    """The prior for a parameter of every item. Its `scales` weigh as much as a few items do."""
    return Prior(kind, (4.0, *scales))


class Site(NamedTuple):
    name: str
    size: int
    role: Role
    trait: int = 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layout:
    """`Parameters`, flattened, are `constant + sum(weight * values[source])` over the sites' values end to end."""

    sites: tuple[Site, ...] = field(metadata={"static": True})
    shapes: Parameters = field(metadata={"static": True})
    unit_variance: bool = field(metadata={"static": True})  # rescale the random terms to a total variance of 1
    shrinks_spread: bool = field(metadata={"static": True})
    residual_may_vanish: bool = field(metadata={"static": True})  # a score's residual SD is a root, and gets a floor
    unit: Array  # the natural size of a parameter: the score's SD, and otherwise 1
    constant: Array  # [parameter]
    source: Array  # int [parameter, summand]
    weight: Array  # [parameter, summand]
    multiplier: Array  # int [value]: another value to multiply by (an SD for a correlation), or -1
    reference: Array  # [value]: slopes that point the trait's chosen way; zero for values that are no slopes
    oriented: Array  # bool [value]
    penalty: Array  # [parameter]: 1 / SD of a normal penalty that keeps a maximum finite; mostly zero
    heavy_tailed: Array  # bool [parameter]: its penalty is a Cauchy's instead, with that scale
    coupling: Coupling | None = None  # of several traits

    def slice_of(self, name: str) -> slice:
        ends = np.cumsum([0, *(site.size for site in self.sites)])
        place = [site.name for site in self.sites].index(name)
        return slice(int(ends[place]), int(ends[place + 1]))

    def has_role(self, role: Role) -> np.ndarray:
        """bool [value]"""
        return np.repeat([site.role == role for site in self.sites], [site.size for site in self.sites])

    def of_traits(self) -> np.ndarray:
        """[trait, value]: 1 for each trait's own."""
        trait = np.repeat([site.trait for site in self.sites], [site.size for site in self.sites])
        return 1.0 * (trait == np.arange(trait.max() + 1)[:, None])

    def mirrored(self, traits: Any = (True,)) -> Layout:
        """The same model with the marked traits pointing the other way."""
        return replace(self, reference=np.where(np.array(traits) @ self.of_traits(), -self.reference, self.reference))


def assemble(layout: Layout, values: Array) -> tuple[Parameters, Array]:
    """The parameters for the sites' values [..., value], and the log prior of the penalty and of the radius."""
    xp = values.__array_namespace__()
    against = (values * layout.reference) @ layout.of_traits().T @ layout.of_traits() < 0
    values = xp.where(against & layout.oriented, -values, values)
    values = values * xp.where(layout.multiplier < 0, 1.0, values[..., layout.multiplier])
    flat = layout.constant + (layout.weight * values[..., layout.source]).sum(-1)
    parameters = unflatten(flat, layout.shapes)
    squares = (layout.penalty * flat) ** 2
    log_prior = -xp.where(layout.heavy_tailed, xp.log1p(squares), squares / 2).sum(-1)
    if layout.shrinks_spread and layout.coupling is not None:
        log_prior = log_prior - _mirror_penalty(parameters.spread, (layout.coupling.start**2).sum(0), layout.unit)
    if layout.coupling is not None:
        parameters, log_radius, of_correlations = coupled(layout.coupling, parameters)
        log_prior = log_prior + of_correlations - 0.5 * ((log_radius / RADIUS_SD) ** 2).sum(-1)
    elif layout.unit_variance:
        # Designs are whitened, so a term's variance averaged over the rows is its factor's sum of squares.
        terms = {name: getattr(parameters, name) for name in IN_THE_UNIT}
        radius = xp.sqrt(sum((term**2).sum(tuple(range(values.ndim - 1, term.ndim))) for term in terms.values()))
        parameters = parameters._replace(**{name: term / by_row(radius, term) for name, term in terms.items()})
        log_prior = log_prior - 0.5 * (xp.log(radius) / RADIUS_SD) ** 2
    if layout.residual_may_vanish:
        parameters = parameters._replace(item=xp.hypot(parameters.item, LEAST_RESIDUAL * layout.unit))
    if layout.shrinks_spread and layout.coupling is None:
        common = xp.concatenate([(parameters.person_factor**2).sum(-2), parameters.visit_sd[..., None] ** 2], axis=-1)
        log_prior = log_prior - _mirror_penalty(parameters.spread, common, layout.unit)
    effects = parameters.group_effect @ xp.swapaxes(parameters.group_factor, -1, -2)
    return parameters._replace(group_effect=effects), log_prior


def with_principal_axes(layout: Layout, values: np.ndarray) -> tuple[Layout, np.ndarray]:
    """For several traits: the same model and point, with the factors `on_principal_axes`."""
    assert layout.coupling is not None
    by_value = np.eye(len(values))[layout.has_role("root")]
    slopes = joined_factors(unflatten((layout.weight * by_value[:, layout.source]).sum(-1), layout.shapes))
    factor = np.tensordot(by_value @ values, slopes, 1)
    coupling, turned = on_principal_axes(layout.coupling, factor)
    change = np.linalg.lstsq(slopes.reshape(len(slopes), -1).T, (turned - factor).ravel())[0]
    return replace(layout, coupling=coupling), values + change @ by_value


def _mirror_penalty(spread: Array, common: Array, unit: Array) -> Array:
    """Negating a latent variable in one arm changes no likelihood, but trades its common loading for its spread.

    That mirror image is a second mode, which this removes. It is slight while the spread is the smaller of the two.
    `common` [..., normal] is the variance that each normal gives.
    """
    floor = _SMALL_VARIANCE * (unit**2 + common.sum(-1, keepdims=True))
    return (((spread**2).sum(-2) / (common + floor)) ** 2).sum(-1)


class _Piece(NamedTuple):
    start: np.ndarray
    prior: Prior
    value: np.ndarray  # the nonzero entries of the piece's basis: which value, which parameter, what weight
    target: np.ndarray
    weight: np.ndarray
    role: Role
    multiplier: tuple[str, np.ndarray] | None
    trait: int = 0


class Sites:
    """Collects a model's sites. Write fixed values into `constant`, and name targets by their entries in `index`."""

    def __init__(self, shapes: Parameters) -> None:
        self.shapes = shapes
        self._constant = np.zeros(size_of(shapes))
        self.constant = unflatten(self._constant, shapes)
        self.index = unflatten(np.arange(size_of(shapes)), shapes)
        self.penalty = np.zeros(size_of(shapes))
        self.heavy_tailed = np.zeros(size_of(shapes), bool)
        self.shrinks_spread = self.residual_may_vanish = False
        self._pieces: dict[str, list[_Piece]] = {}

    def add(
        self,
        name: str,
        start: Any,
        prior: Prior,
        targets: Any = (),
        basis: Any = None,
        *,
        role: Role = "free",
        multiplier: tuple[str, np.ndarray] | None = None,
        trait: int = 0,
    ) -> None:
        """Add values to the site `name`. Value v adds `basis[v]` to `targets`; by default each has its own target."""
        start = np.atleast_1d(np.asarray(start, float))
        targets = np.ravel(targets).astype(int)
        if not len(start):
            return
        if basis is None:
            value = np.arange(len(targets))
            target = targets
            weight = np.ones(len(targets))
        else:
            basis = np.reshape(basis, (len(start), len(targets)))
            value, column = np.nonzero(basis)
            target = targets[column]
            weight = basis[value, column]
        piece = _Piece(start, prior, value, target, weight, role, multiplier, trait)
        self._pieces.setdefault(name, []).append(piece)

    def include(self, own: Sites, places: np.ndarray, named: Callable[[str], str | None], trait: int) -> None:
        """Add one trait's sites under new names, or none to leave one out. `places` [its parameter] are ours."""
        self._constant[places] = own._constant
        self.penalty[places] = own.penalty
        self.heavy_tailed[places] = own.heavy_tailed
        self.shrinks_spread |= own.shrinks_spread
        for name, pieces in own._pieces.items():
            for piece in pieces if (renamed := named(name)) else ():
                arguments = tuple(named(value) if isinstance(value, str) else value for value in piece.prior.arguments)
                multiplier = piece.multiplier and (str(named(piece.multiplier[0])), piece.multiplier[1])
                moved = piece._replace(prior=Prior(piece.prior.kind, arguments), target=places[piece.target])
                self._pieces.setdefault(str(renamed), []).append(moved._replace(multiplier=multiplier, trait=trait))

    def release(self, targets: np.ndarray) -> None:
        """Take back their fixed values."""
        self._constant[targets] = 0.0

    def starts(self) -> np.ndarray:
        return np.concatenate([piece.start for pieces in self._pieces.values() for piece in pieces])

    def priors(self) -> dict[str, Prior]:
        """Each site's default prior, with numeric arguments spread over its values."""

        def joined(pieces: list[_Piece], place: int) -> Any:
            if isinstance(first := pieces[0].prior.arguments[place], str):
                return first
            return np.concatenate([np.full(len(p.start), p.prior.arguments[place], float) for p in pieces])

        def prior(pieces: list[_Piece]) -> Prior:
            kind, arguments = pieces[0].prior
            return Prior(kind, tuple(joined(pieces, n) for n in range(len(arguments))))

        return {name: prior(pieces) for name, pieces in self._pieces.items()}

    def layout(self, *, unit: float, unit_variance: bool, orient: bool) -> Layout:
        sites = tuple(
            Site(name, sum(len(p.start) for p in ps), ps[0].role, ps[0].trait) for name, ps in self._pieces.items()
        )
        site_start = dict(zip(self._pieces, np.cumsum([0, *(site.size for site in sites)]), strict=False))
        pieces = [piece for pieces in self._pieces.values() for piece in pieces]
        first = np.cumsum([0, *(len(piece.start) for piece in pieces)])
        value = np.concatenate([piece.value + start for piece, start in zip(pieces, first, strict=False)])
        target = np.concatenate([piece.target for piece in pieces])
        order = np.argsort(target, kind="stable")
        summand = np.arange(len(order)) - np.searchsorted(target[order], target[order])
        width = 4 * (summand.max() // 4 + 1)  # with room to spare, so that other data need no new compilation
        source = np.zeros((len(self._constant), width), np.int32)
        weight = np.zeros(source.shape)
        source[target[order], summand] = value[order]
        weight[target[order], summand] = np.concatenate([piece.weight for piece in pieces])[order]
        multiplier = np.concatenate(
            [site_start[p.multiplier[0]] + p.multiplier[1] if p.multiplier else [-1] * len(p.start) for p in pieces]
        )
        oriented = np.concatenate([np.full(len(piece.start), piece.role == "slope" and orient) for piece in pieces])
        reference = np.where(oriented, self.starts(), 0.0)
        arrays = self._constant, source, weight, multiplier, reference, oriented, self.penalty, self.heavy_tailed
        return Layout(sites, self.shapes, unit_variance, self.shrinks_spread, self.residual_may_vanish, unit, *arrays)
