"""Regression coefficients as sites: whitened under the default prior, and in the user's units under the user's."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from longirt.model.layout import Prior, Sites
from longirt.model.scaling import constrained_basis, whitening_apart


class Coefficients(NamedTuple):
    """One regression's map from the user's columns to the model's, and the site of each of the model's columns."""

    mapping: np.ndarray  # [user's term, term]
    sites: tuple[str, ...]  # [term]
    own_unit: np.ndarray  # [term]: the model's coefficient per unit of the user's; 0 under the default prior

    def terms(self, which: slice) -> Coefficients:
        return Coefficients(self.mapping[:, which], self.sites[which], self.own_unit[which])

    def declare(self, sites: Sites, targets: np.ndarray, spread: float, unit: float = 1.0) -> None:
        """Add sites for `targets` [..., term], with a default prior SD of `spread` units."""
        for column, (site, own_unit) in enumerate(zip(self.sites, self.own_unit, strict=True)):
            for target in np.ravel(targets[..., column]):
                sites.add(site, 0.0, Prior("Normal", (0.0, spread)), target, own_unit or unit)


def coefficients(
    name: str,
    design: np.ndarray,
    terms: Sequence[str],
    replaced: Collection[str],
    *,
    constraints: np.ndarray | None = None,
    keep_intercept: bool,
) -> Coefficients:
    """A prior is replaced under the key `name` for all terms but the intercept, or under one term's name.

    Without `keep_intercept` the first column must be the intercept; it only centres the others.
    """
    basis, free = constrained_basis(design, np.zeros((0, len(terms))) if constraints is None else constraints)
    names = [terms[column] for column in free]
    first = 0 if keep_intercept else 1
    sites = [
        term if term in replaced else name if term != "Intercept" or name not in replaced else "Intercept"
        for term in names
    ]
    apart = [column for column in range(first, len(names)) if sites[column] in replaced]
    mapping = whitening_apart(design @ basis, apart)
    own_unit = np.array([1 / mapping[n, n] if n in apart else 0.0 for n in range(len(names))])
    return Coefficients(basis @ mapping, tuple(sites), own_unit).terms(slice(first, None))
