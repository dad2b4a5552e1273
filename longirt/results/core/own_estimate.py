"""One trait's estimate within a fit of several: the same draws, in the parameters of its own model."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from longirt.engines.estimate import Clustering, Estimate, Satterthwaite
from longirt.model.parameters import flatten
from longirt.model.quantity import Quantity
from longirt.model.report import report
from longirt.model.subscales.stacking import alone, own_places
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import centred_draws


def own_estimate(fit: Fitted, trait: int) -> Estimate:
    joint = fit.estimate
    structure = fit.structure
    name, specification = list(fit.specification.subscales.items())[trait]
    draws, point = (alone(structure, values, trait) for values in (joint.draws, joint.point))
    places = {key: place for place, key in enumerate(_keys(report(fit.specification, (), joint.point.take(None))))}
    own = _keys(report(specification, (), point.take(None)))
    chosen = [places.get(key, places.get((key[0], name, *key[1:]), -1)) for key in own]
    entries = {column: np.append(values, np.nan)[chosen] for column, values in joint.entries.items()}
    found = replace(joint, draws=draws, point=point, entries=entries, is_of_several=True)
    if joint.satterthwaite is not None:
        (terms,) = own_places([part.shapes for part in structure.traits], trait).coef
        covariance, slopes = joint.satterthwaite
        found = replace(found, satterthwaite=Satterthwaite(covariance[terms, terms], slopes[:, terms, terms]))
    if joint.clustering is not None:
        slopes = joint.to_slopes @ centred_draws(joint, flatten(draws), flatten(point))
        found = replace(found, clustering=_within(joint.clustering, slopes))
    return found


def _keys(quantities: Mapping[str, Quantity]) -> list[tuple]:
    """Of each entry of `side_by_side`."""
    return [(name, *key) for name, quantity in quantities.items() for key in product(*quantity.labels.values())]


def _within(clustering: Clustering, slopes: np.ndarray) -> Clustering:
    """For parameters that follow its coordinates with these `slopes` [direction, parameter]."""
    directions, sizes, axes = np.linalg.svd(slopes, full_matrices=False)
    kept = sizes > 1e-7 * sizes[0]
    variance, rotation = np.linalg.eigh(directions[:, kept].T * clustering.variance @ directions[:, kept])
    return clustering._replace(coordinates=axes[kept].T / sizes[kept] @ rotation, variance=variance.clip(0))
