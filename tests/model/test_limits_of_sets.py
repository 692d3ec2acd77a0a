"""Sets whose limits isl gives in an awkward form."""

import islpy as isl
import numpy as np

from polyacc.model.context import CONTEXT, budget, most_values


def test_a_limit_that_is_a_fraction_under_a_stride():
    with budget():
        low = isl.PwAff("[n] -> { [(0)] }", CONTEXT)
        high = isl.PwAff("[n] -> { [(n / 3)] : 0 <= n <= 10 and n mod 3 = 0 }", CONTEXT)
        assert most_values(low, high) == 4


def test_a_counter_that_only_the_data_bounds(check):
    def kernel(counts, a, m):
        for i in range(m):
            for j in range(counts[i]):
                for k in range(0, j, 3):
                    for c in range(m):
                        a[(k * m + c) * m + i] += j

    check(kernel, np.array([7, 0, 4]), np.zeros(81, np.int64), 3)
