"""What a model is, apart from its data and priors: all that is needed to apply its parameters to new rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from longirt.formula.recipe import Recipe
from longirt.formula.rows import Rows
from longirt.model.heterogeneity import Arms
from longirt.model.predictor import Data, Structure
from longirt.model.scaling import Scaling

POINTS = "points"
ANCHORS = "the anchors' units"
LOGITS = "log odds"
SDS = "SDs of the trait"


@dataclass(frozen=True)
class Specification:
    name: str  # the key in `MODELS`
    recipe: Recipe
    structure: Structure
    scaling: Scaling
    has_intercept: bool  # the trait has a mean of its own; otherwise thresholds absorb it and it is centred
    has_residual: bool  # a score's residual is estimated rather than absorbed by the person effects
    arms: Arms | None = None  # where treatment may work unevenly
    testlets: tuple[str, ...] = ()  # their names

    @property
    def subscales(self) -> dict[str, Specification]:
        """Where there are several traits, each one's own."""
        return {}

    @property
    def group_blocks(self) -> list[tuple[int, ...]]:
        """Of the site effects: correlated within, and independent between."""
        return self.recipe.group_blocks

    @property
    def trait_unit(self) -> str:
        """What a coefficient of 1 means."""
        if self.has_intercept:  # something outside the model sets the scale
            return ANCHORS if self.recipe.has_items else POINTS
        return LOGITS if self.structure.effects_on_offset or len(self.recipe.items) == 1 else SDS

    def factor_of_column(self) -> np.ndarray:
        """[group effect]: which grouping factor each belongs to."""
        factor_of = np.zeros(len(self.scaling.group), int)
        for factor, group in enumerate(self.recipe.groups):
            factor_of[list(group.columns)] = factor
        return factor_of

    def predictors(self, frame: pd.DataFrame) -> Rows:
        return self.recipe.predictors(frame)

    def data(self, rows: Rows) -> Data:
        """Rows in the model's coordinates."""
        response, observed = self.recipe.outcome.modelled(rows.codes, rows.score)
        return Data(
            response=response,
            observed=observed,
            person=rows.person.astype(np.int32),
            fixed=rows.fixed @ self.scaling.fixed,
            person_design=rows.person_design @ self.scaling.person,
            group_level=rows.group[:, self.factor_of_column()].astype(np.int32),
            group_design=rows.group_design @ self.scaling.group,
            item_design=np.hstack([rows.fixed, rows.item_design]) @ self.scaling.item,
            scale_design=np.hstack([np.ones((len(rows), 1)), rows.scale_design]) @ self.scaling.scale,
            spread_design=rows.fixed @ self.scaling.spread,
            time=rows.time / self.scaling.gap,
            period=rows.period,
            serial_design=rows.serial_design,
            visit_scale_design=np.hstack([np.ones((len(rows), 1)), rows.visit_scale_design]) @ self.scaling.visit_scale,
        )


def by_person(data: Data) -> tuple[Data, np.ndarray, np.ndarray]:
    """Rows as engines take them: sorted, with persons numbered consecutively. Also the order, and the old numbers."""
    order = np.argsort(data.person, kind="stable")
    persons, person = np.unique(data.person[order], return_inverse=True)
    return data.take(order)._replace(person=person.astype(np.int32)), order, persons


def distinct_persons(data: Data) -> tuple[Data, np.ndarray, np.ndarray | None]:
    """Where each person has one row, keep each pattern once. Also their counts, and each person's pattern."""
    n_persons = int(data.person[-1]) + 1
    if n_persons < len(data.person):
        return data, np.ones(n_persons), None
    content = np.hstack(
        [np.ascontiguousarray(field).view(np.uint8) for field in data if field.ndim == 2 and field.size]
    )
    keys = content.view(f"V{content.shape[1]}").ravel()
    _, first, copy_of, count = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    return data.take(first)._replace(person=np.arange(len(first), dtype=np.int32)), count, copy_of
