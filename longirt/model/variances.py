"""Covariances of random effects as sites.

By default they are entries of a Cholesky factor with free signs, so that a variance of zero is an ordinary interior
point for optimiser and sampler alike. A user's prior on SDs or correlations makes those the sites.
"""

from collections.abc import Collection, Sequence

import numpy as np

from longirt.model.layout import Prior, Sites


def declare_covariance(
    sites: Sites,
    name: str,
    blocks: Sequence[Sequence[int]],
    mapping: np.ndarray,
    start: np.ndarray,
    *,
    spread: float,
    unit: float,
    replaced: Collection[str],
    first_along: np.ndarray | None = None,
) -> None:
    """Fill the factor of "person" or "group" effects. `start` is each whitened effect's SD, in units.

    With `first_along`, a row of the whitened design, that row loads on each block's first normal alone.
    """
    index = getattr(sites.index, f"{name}_factor")
    if not {f"{name}_sd", f"{name}_corr"} & set(replaced):
        for block in map(list, blocks):
            rotation = np.eye(len(block)) if first_along is None else _rotation_from(first_along[block])
            rows, columns = np.tril_indices(len(block))
            values = np.linalg.cholesky(rotation.T * start[block] ** 2 @ rotation)[rows, columns]
            basis = unit * rotation.T[rows, :, None] * np.eye(len(block))[columns, None]
            prior = Prior("Normal", (0.0, spread))
            sites.add(f"{name}_factor", values, prior, index[np.ix_(block, block)], basis, role="root")
        return

    factor = mapping * start * unit
    to_model = np.linalg.inv(mapping)
    sd = np.linalg.norm(factor, axis=1)
    # basis[i, j] is the model's factor when entry (i, j) of the user's is 1.
    basis = np.einsum("ai,bj->ijab", to_model, np.eye(len(sd)))
    alone = np.array([[effect] in map(list, blocks) for effect in range(len(sd))])
    sd_prior = Prior("HalfNormal", (spread * unit * np.linalg.norm(mapping, axis=1),))
    sd_basis = np.einsum("iiab,i->iab", basis, alone.astype(float))
    sites.add(f"{name}_sd", sd, sd_prior, index, sd_basis, role="positive")
    for number, block in enumerate(list(block) for block in blocks if len(block) > 1):
        scaled = factor[block] / sd[block, None]
        site = f"{name}_corr" if number == 0 else f"{name}_corr_{number + 1}"
        multiplier = (f"{name}_sd", np.repeat(block, len(block)))
        root = np.linalg.cholesky(scaled @ scaled.T)
        prior = Prior("LKJCholesky", ())
        sites.add(site, root.ravel(), prior, index, basis[np.ix_(block, block)], multiplier=multiplier)


def _rotation_from(direction: np.ndarray) -> np.ndarray:
    """An orthogonal matrix whose first column lies along `direction`."""
    rotation, triangle = np.linalg.qr(np.column_stack([direction, np.eye(len(direction))]))
    return rotation * np.copysign(1.0, np.diag(triangle))


def starting_sds(size: int, blocks: Sequence[Sequence[int]], first: float) -> np.ndarray:
    """The first effect starts largest. None starts at zero, where the gradient vanishes by symmetry."""
    start = np.full(size, first / 3)
    start[[block[0] for block in blocks[:1]]] = first
    return start
