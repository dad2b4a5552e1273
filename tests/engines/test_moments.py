from itertools import product

import numpy as np
import pytest
from scipy.stats import pearson3

from longirt import LongirtError
from longirt.integration.moments import Moments
from longirt.integration.prior.totals import possible_totals, total_chances


@pytest.mark.parametrize("skew", [-1.5, -0.3, 0.0, 1.0])
@pytest.mark.parametrize("probability", [0.025, 0.5, 0.975])
def test_quantiles_are_near_the_gamma_distributions_and_invert_the_chances(skew, probability):
    moments = Moments(3.0, 4.0, 8 * skew)
    found = moments.quantile(probability)
    assert found == pytest.approx(pearson3(skew, 3, 2).ppf(probability), abs=0.03 * 2)
    assert moments.chance_below(found) == pytest.approx(probability)


def test_unevenly_spaced_totals_have_the_chances_of_their_patterns():
    points = np.array([[0, 100 / 3, 200 / 3, 100], [100, 50, 0, 0], [-1, 0.1, 100 / 3, 0]])
    exists = np.arange(4) < [[4], [3], [3]]
    chances = np.random.default_rng(0).random((3, 4, 2))
    totals, before = possible_totals(points, exists, 36)
    expected = np.zeros((len(totals), 2))
    for pattern in product(range(4), range(3), range(3)):
        (place,) = np.flatnonzero(np.isclose(totals, points[range(3), pattern].sum()))
        expected[place] += chances[range(3), pattern].prod(0)
    assert expected.all()
    np.testing.assert_allclose(total_chances(before, chances), expected)
    with pytest.raises(LongirtError, match="over 20 possible values"):
        possible_totals(points, exists, 20)
