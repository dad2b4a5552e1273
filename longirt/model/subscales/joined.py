"""The specification and the design of several traits, from each one's own."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.design import Design, persons_of
from longirt.formula.recipe import Recipe
from longirt.formula.rows import Rows
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data, Trait
from longirt.model.specification import Specification
from longirt.model.subscales.stacking import stacked_data


@dataclass(frozen=True)
class JointRecipe(Recipe):
    """The study and the right side of the formula, which the traits share. Each has an outcome of its own."""

    @property
    def items(self) -> tuple[str, ...]:
        return self.parsed.items


@dataclass(frozen=True)
class JointRows(Rows):
    """The first trait's fields, for any row that some trait can use, and then each trait's."""

    parts: tuple[Rows, ...] = ()

    def take(self, index: np.ndarray) -> JointRows:
        return _joint_rows([replace(part, person=self.person).take(index) for part in self.parts])


def _joint_rows(parts: list[Rows]) -> JointRows:
    return JointRows(**vars(parts[0]), parts=tuple(parts))


@dataclass(frozen=True)
class JointSpecification(Specification):
    parts: dict[str, Specification] = field(default_factory=dict)

    @property
    def subscales(self) -> dict[str, Specification]:
        return self.parts

    @property
    def group_blocks(self) -> list[tuple[int, ...]]:
        by_trait = [part.recipe.group_blocks for part in self.parts.values()]
        return joined_blocks(by_trait)

    def factor_of_column(self) -> np.ndarray:
        return np.concatenate([part.factor_of_column() for part in self.parts.values()])

    def predictors(self, frame: pd.DataFrame) -> Rows:
        return _joint_rows([part.predictors(frame) for part in self.parts.values()])

    def data(self, rows: Rows) -> Data:
        assert isinstance(rows, JointRows)
        own = (replace(part, person=rows.person) for part in rows.parts)
        return stacked_data(list(map(Specification.data, self.parts.values(), own, strict=True)))


def joined_blocks(by_trait: list[list[tuple[int, ...]]]) -> list[tuple[int, ...]]:
    """Effects correlate with the same block of every other trait. They are numbered one trait after another."""
    starts = np.cumsum([0, *(sum(map(len, blocks)) for blocks in by_trait)]).tolist()
    return [
        tuple(start + effect for start, block in zip(starts, alike, strict=False) for effect in block)
        for alike in zip(*by_trait, strict=True)
    ]


def joint_specification(
    formula: str, parts: Mapping[str, Specification], shapes: list[Parameters]
) -> JointSpecification:
    first = next(iter(parts.values()))
    own = {name.name: getattr(first.recipe, name.name) for name in fields(Recipe)}
    recipe = replace(JointRecipe(**own), formula=formula, item_effects={}, discrimination_effects={})
    traits = tuple(
        Trait(part.structure, own_shapes, part.scaling.item.shape[1])
        for part, own_shapes in zip(parts.values(), shapes, strict=True)
    )
    structure = replace(
        first.structure,
        has_visit_term=first.structure.has_visit_term or first.has_residual,
        n_testlets=sum(trait.structure.n_testlets for trait in traits),
        traits=traits,
    )
    return JointSpecification(
        first.name, recipe, structure, first.scaling, first.has_intercept, False, parts=dict(parts)
    )


def joint_design(recipe: Recipe, designs: list[Design]) -> Design:
    """The designs are of one table. A trait has no responses, and no loadings, in a row that it cannot use."""
    first = designs[0]
    position = np.unique(np.concatenate([design.position for design in designs]))
    person, ids = persons_of(recipe, first.frame.iloc[position])
    answered = np.isin(position, np.concatenate([design.position[design.answered] for design in designs]))

    def on_all_rows(design: Design) -> Rows:
        place = np.searchsorted(position, design.position)
        spread = {}
        for name, values in vars(design.rows).items():
            fill = {"codes": -1, "score": np.nan}.get(name, 0)
            spread[name] = np.full((len(position), *values.shape[1:]), fill, values.dtype)
            spread[name][place] = values
        return Rows(**spread | {"person": person})

    left_out = first.left_out[~first.left_out["row"].isin(position[answered])].reset_index(drop=True)
    frame = first.frame.assign(**{item: one.frame[item].array for one in designs[1:] for item in one.recipe.items})
    return Design(recipe, frame, position, _joint_rows(list(map(on_all_rows, designs))), answered, ids, left_out)


def require_alike(parts: Mapping[str, Specification]) -> None:
    """The traits are fitted to one set of persons, visits and sites."""
    (first_name, first), *others = parts.items()
    for name, other in others:
        differences = {
            "different sites": (first.recipe.groups, other.recipe.groups),
            "different visits, arms or persons": [
                (part.recipe.person_key, part.recipe.study.arms, len(part.recipe.person_blocks))
                for part in (first, other)
            ],
            "a visit term in one and none in the other": [
                (part.structure.has_visit_term, part.has_residual) for part in (first, other)
            ],
        }
        for difference, (ours, theirs) in differences.items():
            if ours != theirs:
                raise LongirtError(
                    f"The rows that answer {first_name!r} and {name!r} give them {difference}. Keep to the rows of a "
                    "study that asked both, or fit each trait alone."
                )
