"""The structural parameters as the likelihood takes them."""

import math
from typing import Any, NamedTuple

import numpy as np

# A NumPy or a JAX array. Operations are checked against NumPy's, which JAX's share.
type Array = np.ndarray | Any

_SDS = ("visit_sd", "scale_sd", "habit_sd", "period_sd", "testlet_sd", "visit_scale_sd")  # with free signs


class Parameters(NamedTuple):
    """In the model's whitened coordinates (see `Scaling`). Draws add leading axes to every field."""

    coef: Array  # [term]
    person_factor: Array  # [effect, effect]: person effects are factor @ standard normals
    visit_sd: Array  # []
    group_factor: Array  # [group effect, group effect]
    group_effect: Array  # [level, group effect]
    scale_coef: Array  # [scale term], the intercept first
    scale_sd: Array  # []
    habit_sd: Array  # [item or 0]
    spread: Array  # [spread term, effect and then the visit]: added to the loadings where arms vary differently
    period_sd: Array  # [level within the person]
    testlet_sd: Array  # [item, testlet]: zero for the items outside it
    serial: Array  # [serial group]: the log odds of the correlation over the usual gap
    visit_scale_coef: Array  # [visit scale term]
    visit_scale_sd: Array  # [1 where persons differ in their visit SD]: multiplies the scale residual
    visit_scale_link: Array  # [effect or 0]: the person effects' loadings on that residual
    item: Array  # [item, the family's parameters and then one coefficient per item term]

    def take(self, index: Any) -> Parameters:
        """One draw, or some of the draws."""
        return Parameters(*(field[index] for field in self))

    @property
    def item_sd(self) -> Array:
        """[..., item or 0]: of all that a person adds to one item's logit, which is their habit and the testlets."""
        if not self.testlet_sd.size:
            return self.habit_sd
        return np.sqrt((self.testlet_sd**2).sum(-1) + (self.habit_sd**2 if self.habit_sd.size else 0.0))


def absent_terms(n_items: int, leading: tuple[int, ...] = ()) -> dict[str, np.ndarray]:
    """The fields of a model with no term within persons but independent visits."""
    names = ("period_sd", "serial", "visit_scale_coef", "visit_scale_sd", "visit_scale_link")
    return {name: np.zeros((*leading, 0)) for name in names} | {"testlet_sd": np.zeros((*leading, n_items, 0))}


def by_row(values: Array, like: Array) -> Array:
    """`values` with trailing axes added, to broadcast against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def size_of(shapes: Parameters) -> int:
    return sum(math.prod(shape) for shape in shapes)


def unflatten(flat: Array, shapes: Parameters) -> Parameters:
    """Cut the last axis of `flat` into parameters. NumPy gives views, so writing to them fills `flat`."""
    ends = np.cumsum([0, *(math.prod(shape) for shape in shapes)])
    parts = zip(ends[:-1], ends[1:], shapes, strict=True)
    return Parameters(*(flat[..., start:end].reshape(flat.shape[:-1] + shape) for start, end, shape in parts))


def flatten(parameters: Parameters) -> Array:
    """The reverse of `unflatten`."""
    leading = parameters.item.shape[:-2]
    parts = [field.reshape(*leading, math.prod(field.shape[len(leading) :])) for field in parameters]
    return parameters.item.__array_namespace__().concatenate(parts, axis=-1)


def with_sites_as_persons(parameters: Parameters) -> Parameters:
    """For `Data.with_sites_as_persons`: the effects of a site that has no estimate join the person's."""
    n_effects = parameters.person_factor.shape[-1]
    n_sites = parameters.group_factor.shape[-1]
    leading = [(0, 0)] * np.ndim(parameters.visit_sd)
    factor = np.pad(parameters.person_factor, [*leading, (0, n_sites), (0, n_sites)])
    factor[..., n_effects:, n_effects:] = parameters.group_factor
    spread = np.insert(parameters.spread, [n_effects] * n_sites, 0.0, axis=-1)
    link = parameters.visit_scale_link
    link = np.pad(link, [*leading, (0, n_sites * bool(link.size))])
    return parameters._replace(person_factor=factor, spread=spread, visit_scale_link=link)


def canonical(draws: Parameters) -> Parameters:
    """The same models with symmetric roots and positive SDs, so that the same normals mean the same person in each."""
    rotation = _rotation(draws.person_factor).mT
    sign = np.copysign(1.0, draws.visit_sd)[..., None, None]
    return draws._replace(
        person_factor=draws.person_factor @ rotation,
        **{name: abs(getattr(draws, name)) for name in _SDS},
        visit_scale_link=draws.visit_scale_link * np.copysign(1.0, draws.visit_scale_sd.sum(-1, keepdims=True)),
        spread=np.concatenate([draws.spread[..., :-1] @ rotation, draws.spread[..., -1:] * sign], axis=-1),
    )


def _rotation(factor: np.ndarray) -> np.ndarray:
    """The orthogonal Q of the polar decomposition, factor = symmetric root @ Q."""
    left, _, right = np.linalg.svd(factor)
    return left @ right


def mean_draw(draws: Parameters) -> Parameters:
    """Roots of variances have free signs, so their squares are averaged."""
    if draws.visit_sd.ndim > 1:
        return _mean_of_several(draws)
    roots = {name: np.asarray(np.sqrt((getattr(draws, name) ** 2).mean(0))) for name in _SDS}
    for name in ("person_factor", "group_factor"):
        root: Any = np.linalg.qr(np.hstack(getattr(draws, name)).T, mode="r")
        roots[name] = root.T * np.copysign(1 / np.sqrt(len(draws.item)), np.diag(root))
    signless = canonical(draws)
    spread = signless.spread.mean(0)
    roots["visit_scale_link"] = signless.visit_scale_link.mean(0)
    spread[:, :-1] = spread[:, :-1] @ _rotation(roots["person_factor"])
    return Parameters(*(field.mean(0) for field in draws))._replace(**roots, spread=spread)


def _mean_of_several(draws: Parameters) -> Parameters:
    """With several traits, whose visit terms have a factor too. Symmetric roots have no free signs."""
    person, visit = (_rotation(factor).mT for factor in (draws.person_factor, draws.visit_sd))
    on_person, on_visit = np.split(draws.spread, [person.shape[-1]], axis=-1)
    signless = draws._replace(
        person_factor=draws.person_factor @ person,
        visit_sd=draws.visit_sd @ visit,
        spread=np.concatenate([on_person @ person, on_visit @ visit], axis=-1),
        scale_sd=draws.scale_sd * np.copysign(1.0, draws.scale_sd[:, :1]),
        habit_sd=abs(draws.habit_sd),
        testlet_sd=abs(draws.testlet_sd),
    )
    return Parameters(*(field.mean(0) for field in signless))
