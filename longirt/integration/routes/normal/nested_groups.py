"""A score's likelihood where groups fall into many sets that share no person, as classes do, or classes within schools.

Letters as in `cross_products`. Each set c numbers its own levels from 0, so that W = [X G y] is narrow, and has its own
A_c. Its effects then have the covariance M_c = F (I + F' A_c[G, G] F)^-1 F' and the mean -L_c[G] r, where

    L_c = [X and y] - M_c A_c[G, X and y] in the rows of G,    A = sum_c L_c' A_c L_c.

The coefficients are profiled out of that A as usual. Time is linear in the sets. The gradient is that of
`variance_derivatives`, with T_c = L_c (S + r r') L_c' + M_c.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from longirt.integration.routes.normal.cross_products import CrossProducts, Profile, profiled
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data


class Sets(NamedTuple):
    of_person: np.ndarray  # int [person]
    local_level: np.ndarray  # int [row, group effect]

    @classmethod
    def of(cls, data: Data) -> Sets:
        from scipy.sparse.csgraph import connected_components

        n_persons = data.person[-1] + 1
        n_effects = data.group_level.shape[1]
        entry = data.group_level * n_effects + np.arange(n_effects)
        links = (np.ones(entry.size, bool), (data.person.repeat(n_effects), n_persons + entry.ravel()))
        label = connected_components(sparse.coo_array(links, (n_persons + entry.max() + 1,) * 2), directed=False)[1]
        of_person = np.unique(label[:n_persons], return_inverse=True)[1]
        local_level = np.zeros_like(data.group_level)
        for effect, level in enumerate(data.group_level.T):
            pairs, place = np.unique(of_person[data.person] * (level.max() + 1) + level, return_inverse=True)
            sets = pairs // (level.max() + 1)
            local_level[:, effect] = (np.arange(len(pairs)) - np.searchsorted(sets, sets))[place]
        return cls(of_person, local_level)

    @property
    def n_levels(self) -> int:
        """In the largest set."""
        return int(self.local_level.max()) + 1


class BySet(NamedTuple):
    profile: Profile  # in X and y alone
    weighted: np.ndarray  # [set, column, column]: A_c
    following: np.ndarray  # [set, column, term and then y]: L_c
    root: np.ndarray  # [set, site column, site column]: of M_c
    factor: np.ndarray  # [site column, site column]: F


class NestedGroups(CrossProducts):
    """Each set's persons are cut into equal pieces, padded with zeros, so that sums over sets are matrix products."""

    def __init__(self, data: Data, sets: Sets, constant: np.ndarray) -> None:
        n_persons = len(sets.of_person)
        super().__init__(data._replace(group_level=sets.local_level), sets.n_levels, constant, np.ones(n_persons))
        self.set_of = sets.of_person
        self.sites = slice(self.n_fixed, -1)
        order = np.argsort(self.set_of, kind="stable")
        sizes = np.bincount(self.set_of)
        length = int(np.median(sizes))
        n_pieces = -(-sizes // length)
        self._first_piece = n_pieces.cumsum() - n_pieces
        self._set_of_piece = np.repeat(np.arange(len(sizes)), n_pieces)
        self._place = np.empty(n_persons, int)
        self._place[order] = np.arange(n_persons) + np.repeat(
            length * self._first_piece - sizes.cumsum() + sizes, sizes
        )
        self._pieces = np.zeros((n_pieces.sum(), length, *self.blocks.shape[1:]))
        self._pieces.reshape(n_pieces.sum() * length, *self.blocks.shape[1:])[self._place] = self.blocks
        self._piece_pattern = np.zeros(self._pieces.shape[:2], int)
        self._piece_pattern.flat[self._place] = self.pattern_of

        self._dense = self.columns.toarray()
        rows = sparse.csr_array((np.ones(len(data.person)), (self.set_of[data.person], np.arange(len(data.person)))))
        whole = np.stack([rows @ (self._dense * column[:, None]) for column in self._dense.T], axis=1)
        self._rests = (whole - self._by_set(self._pieces)) * self.rest.any()

    def _compressed(self, by_person: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.pattern_of, by_person

    def _by_set(self, solved: np.ndarray) -> np.ndarray:
        return np.add.reduceat(_in_rows(self._pieces).mT @ _in_rows(solved), self._first_piece)

    def by_set(self, parameters: Parameters, restricted: bool) -> BySet:
        precision, log_determinant = self.within(parameters)
        solved = _times(precision[self._piece_pattern], self._pieces)
        weighted = self._by_set(solved) + self._rests / parameters.item[0, 0] ** 2
        factor = np.kron(np.eye(self.n_levels), parameters.group_factor)
        lower = np.linalg.cholesky(np.eye(len(factor)) + factor.T @ weighted[:, self.sites, self.sites] @ factor)
        root = factor @ np.linalg.inv(lower).mT
        kept = np.r_[: self.n_fixed, -1]
        following = np.tile(np.eye(weighted.shape[1])[:, kept], (len(weighted), 1, 1))
        following[:, self.sites] = -root @ (root.mT @ weighted[:, self.sites][..., kept])
        log_determinant += 2 * np.log(np.diagonal(lower, 0, 1, 2)).sum()
        total = (weighted[:, kept] @ following).sum(0)
        mapping = np.eye(self.n_fixed + 1, self.n_fixed)
        profile = profiled(total, log_determinant, mapping, self.n_fixed, self.n_rows, restricted)
        return BySet(profile._replace(precision=precision, solved=solved), weighted, following, root, factor)

    def gradient(self, parameters: Parameters, found: BySet) -> tuple[np.ndarray, np.ndarray, float]:
        """Of the log-likelihood: in the person factor, the group factor and the residual SD."""
        profile = found.profile
        sd = parameters.item[0, 0]
        spread = profile.integrated + np.outer(profile.residual, profile.residual)
        spread = found.following @ spread @ found.following.mT
        spread[:, self.sites, self.sites] += found.root @ found.root.mT
        solved = profile.solved
        moved = (_in_rows(solved) @ spread[self._set_of_piece]).reshape(solved.shape)
        design = self.design.mT[self._piece_pattern]
        by_person = np.einsum("p,pab->ab", self.count, self.design.mT @ profile.precision @ self.design)
        by_person -= np.tensordot(_times(design, moved), _times(design, solved), ((0, 1, 3), (0, 1, 3)))
        by_variance = self.count @ (np.diagonal(profile.precision, 0, 1, 2) * self.spanned).sum(1)
        by_variance += (self.n_rest - np.vdot(spread, self._rests) / sd**2) / sd**2 - np.vdot(moved, solved)
        by_site = found.weighted[:, self.sites]
        by_pair = (by_site[..., self.sites] - by_site @ spread @ by_site.mT).sum(0)
        by_group = np.einsum("lalb->ab", by_pair.reshape((self.n_levels, len(parameters.group_factor)) * 2))
        return -by_person @ parameters.person_factor, -by_group @ parameters.group_factor, -by_variance * sd

    def column_scores(self, parameters: Parameters, found: BySet, residual: np.ndarray) -> np.ndarray:
        """[person, column]: W'V^-1 times the residuals, with each set's effects at their mean for r = `residual`."""
        by_person = (found.following @ residual)[self.set_of]
        rotated = (self.blocks * by_person[:, None]).sum(-1, keepdims=True)
        scores = (self.blocks * (found.profile.precision[self.pattern_of] @ rotated)).sum(1)
        residuals = (self._dense * by_person[self.data.person]).sum(1)
        rest = self._person_sums(residuals, self.columns) - (self.blocks * rotated).sum(1)
        return scores + rest * self.rest.any() / parameters.item[0, 0] ** 2


def _in_rows(pieces: np.ndarray) -> np.ndarray:
    """[piece, person and effect, column]"""
    return pieces.reshape(len(pieces), pieces.shape[1] * pieces.shape[2], pieces.shape[3])


def _times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right`. With one effect it is a plain product, which is several times as fast."""
    return left * right if left.shape[-1] == 1 else left @ right
