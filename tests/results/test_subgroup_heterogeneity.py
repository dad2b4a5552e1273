"""Subgroups in which a treatment works unevenly in different ways."""

import numpy as np
import pandas as pd

import longirt
from tests.results.test_heterogeneity import LAST, observed_difference, uneven
from tests.simulated import FORMULA


def test_an_item_that_responds_in_one_subgroup_is_not_credited_to_the_other():
    treated = uneven(1500).assign(group="A")
    on_placebo = treated[treated["id"] % 2 == treated["id"].iloc[0] % 2]
    untouched = on_placebo.assign(
        id=on_placebo["id"] + 10_000, group="B", arm=treated["arm"].iloc[: len(on_placebo)].array
    )
    fit = longirt.fit(FORMULA, pd.concat([treated, untouched]), arm="arm", randomized=True, method="ml", draws=200)
    found = fit.contrast("arm", LAST, by="group", of="items")
    observed = np.concatenate([part.filter(like="q").apply(observed_difference) for part in (treated, untouched)])
    np.testing.assert_array_less(abs(found["estimate"] - observed), 1.5 * found["se"])
