"""Several traits in one `Parameters` and one `Data`, so that the engines need not know of them.

Each field holds the traits' own fields one after another. The person and visit factors span all the traits' standard
normals, and their blocks off the diagonal make the traits correlate. So does the factor of the site effects,
whose design has a column for every effect once for each trait.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from longirt.model.parameters import Parameters
from longirt.model.predictor import Data, Structure, Trait

_ALL = slice(None)


class Part(NamedTuple):
    """One trait. Among several, its person factor, `visit_sd`, spread and site effects span all the traits."""

    structure: Structure
    parameters: Parameters
    data: Data


def stacked_shapes(shapes: Sequence[Parameters]) -> Parameters:
    def total(name: str, axis: int = 0) -> int:
        return sum(getattr(own, name)[axis] for own in shapes)

    n_traits = len(shapes)
    n_effects = total("person_factor")
    n_site_effects = total("group_factor")
    return shapes[0]._replace(
        coef=(total("coef"),),
        person_factor=(n_effects, n_effects),
        visit_sd=(n_traits, n_traits),
        group_factor=(n_site_effects, n_site_effects),
        group_effect=(shapes[0].group_effect[0], n_site_effects),
        scale_coef=(total("scale_coef"),),
        scale_sd=(n_traits,),
        habit_sd=(total("habit_sd"),),
        spread=(total("spread"), n_effects + n_traits),
        testlet_sd=(total("item"), total("testlet_sd", 1)),
        item=(total("item"), max(own.item[1] for own in shapes)),
    )


def own_places(shapes: Sequence[Parameters], trait: int) -> Parameters:
    """For each field, the index of the entries that the trait would have if it were alone."""

    def span(name: str, axis: int = 0) -> slice:
        return _span([getattr(own, name)[axis] for own in shapes], trait)

    effects = span("person_factor")
    site_effects = span("group_factor")
    normals = np.r_[effects, sum(own.person_factor[0] for own in shapes) + trait]
    return Parameters._make([(_ALL,)] * len(Parameters._fields))._replace(
        coef=(span("coef"),),
        person_factor=(effects, effects),
        visit_sd=(trait, trait),
        group_factor=(site_effects, site_effects),
        group_effect=(_ALL, site_effects),
        scale_coef=(span("scale_coef"),),
        scale_sd=(trait,),
        habit_sd=(span("habit_sd"),),
        spread=(span("spread"), normals),
        testlet_sd=(span("item"), span("testlet_sd", 1)),
        item=(span("item"), slice(shapes[trait].item[1])),
    )


def at_places(parameters: Parameters, places: Parameters) -> Parameters:
    """Draws keep their leading axes."""
    return Parameters(*(field[(..., *place)] for field, place in zip(parameters, places, strict=True)))


def trait_parameters(structure: Structure, parameters: Parameters, trait: int) -> Parameters:
    """As in `Part`."""
    own = own_places([trait.shapes for trait in structure.traits], trait)
    wide = {name: (getattr(own, name)[0], _ALL) for name in ("person_factor", "visit_sd", "spread")}
    return at_places(parameters, own._replace(**wide, group_effect=(_ALL, _ALL)))


def stacked_data(parts: Sequence[Data]) -> Data:
    """For the same rows and persons."""
    data = Data(*(np.hstack(field) if field[0].ndim > 1 else field[0] for field in zip(*parts, strict=True)))
    owner = np.repeat(np.arange(len(parts)), [part.group_design.shape[1] for part in parts])
    design = np.hstack([data.group_design * (owner == trait) for trait in range(len(parts))])
    return data._replace(group_level=np.tile(data.group_level, len(parts)), group_design=design)


def alone(structure: Structure, draws: Parameters, trait: int) -> Parameters:
    """The trait's own model, with the others integrated out. A score's visit term is its residual."""
    own = structure.traits[trait].structure
    places = own_places([trait.shapes for trait in structure.traits], trait)
    wide = trait_parameters(structure, draws, trait)
    found = at_places(draws, places)
    person_factor, onto_person = _polar(wide.person_factor)
    visit_sd, onto_visit = _polar(wide.visit_sd[..., None, :])
    on_person, on_visit = np.split(wide.spread, [wide.person_factor.shape[-1]], axis=-1)
    return found._replace(
        person_factor=person_factor,
        visit_sd=visit_sd[..., 0, 0] * own.has_visit_term,
        group_factor=_polar(draws.group_factor[..., places.group_factor[0], :])[0],
        spread=np.concatenate([on_person @ onto_person.mT, on_visit @ onto_visit.mT], axis=-1),
        item=np.hypot(found.item, visit_sd) if own.family.is_normal else found.item,
    )


def _polar(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric root of their covariance, and the orthonormal rows that it multiplies."""
    if not rows.size:
        return rows[..., :0], rows
    left, sizes, right = np.linalg.svd(rows, full_matrices=False)
    return (left * sizes[..., None, :]) @ left.mT, left @ right


def parts_of(structure: Structure, parameters: Parameters, data: Data) -> list[Part]:
    if not structure.traits:
        return [Part(structure, parameters, data)]
    widths = [_data_widths(trait, parameters.group_effect.shape[-1]) for trait in structure.traits]
    parts = []
    for trait, (own, *_) in enumerate(structure.traits):
        columns = {name: getattr(data, name)[:, _span([of[name] for of in widths], trait)] for name in widths[0]}
        parts.append(Part(own, trait_parameters(structure, parameters, trait), data._replace(**columns)))
    return parts


def _data_widths(trait: Trait, n_site_effects: int) -> dict[str, Any]:
    shapes = trait.shapes
    return {
        **dict.fromkeys(("response", "observed"), shapes.item[0]),
        **dict.fromkeys(("group_level", "group_design"), n_site_effects),
        "fixed": shapes.coef[0],
        "person_design": shapes.person_factor[0],
        "item_design": trait.n_item_terms,
        "scale_design": shapes.scale_coef[0],
        "spread_design": shapes.spread[0],
    }


def _span(sizes: Sequence[int], place: int) -> slice:
    return slice(sum(sizes[:place]), sum(sizes[: place + 1]))
