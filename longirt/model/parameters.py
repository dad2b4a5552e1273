"""The structural parameters as the likelihood takes them: every one enters a predictor or an item linearly."""

import math
from typing import Any, NamedTuple

import numpy as np

Array = Any  # a NumPy or JAX array; the functions that take one work on both


class Parameters(NamedTuple):
    """In the model's whitened coordinates (see `Scaling`). Draws add leading axes to every field."""

    coef: Array  # [term]
    person_factor: Array  # [effect, effect]: person effects are factor @ standard normals
    visit_sd: Array  # []
    group_factor: Array  # [group effect, group effect]
    group_effect: Array  # [level, group effect]
    scale_coef: Array  # [scale term], the intercept first
    scale_sd: Array  # []
    item: Array  # [item, the family's parameters and then one coefficient per item term]

    def take(self, index: Any) -> "Parameters":
        """One draw, or some of the draws."""
        return Parameters(*(field[index] for field in self))


def size_of(shapes: Parameters) -> int:
    return sum(math.prod(shape) for shape in shapes)


def unflatten(flat: Array, shapes: Parameters) -> Parameters:
    """Cut the last axis of `flat` into parameters. NumPy gives views, so writing to them fills `flat`."""
    ends = np.cumsum([0, *(math.prod(shape) for shape in shapes)])
    parts = zip(ends[:-1], ends[1:], shapes, strict=True)
    return Parameters(*(flat[..., start:end].reshape(flat.shape[:-1] + shape) for start, end, shape in parts))


def flatten(parameters: Parameters) -> Array:
    """The reverse of `unflatten`."""
    leading = parameters.visit_sd.shape
    parts = [field.reshape(*leading, math.prod(field.shape[len(leading) :])) for field in parameters]
    return parameters.item.__array_namespace__().concatenate(parts, axis=-1)


def mean_draw(draws: Parameters) -> Parameters:
    """Roots of variances have free signs, so their squares are averaged."""
    roots = {name: np.asarray(np.sqrt((getattr(draws, name) ** 2).mean(0))) for name in ("visit_sd", "scale_sd")}
    for name in ("person_factor", "group_factor"):
        root: Any = np.linalg.qr(np.hstack(getattr(draws, name)).T, mode="r")
        roots[name] = root.T * np.copysign(1 / np.sqrt(len(draws.item)), np.diag(root))
    return Parameters(*(field.mean(0) for field in draws))._replace(**roots)
