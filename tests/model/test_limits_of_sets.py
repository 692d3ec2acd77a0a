"""Sets whose limits isl gives in an awkward form."""

import numpy as np


def test_a_limit_that_is_a_fraction_under_a_stride(check):
    def kernel(a, m, p):
        for i in range(0, m, 3):
            for j in range(m):
                for k in range(max(j - 2, 0), min(j + 3, p)):
                    a[j, k, i] += a[k, i + 2, j]
                    a[i // 2, j, k] = a[i, j, (k + 1) % p]

    check(kernel, np.arange(512).reshape(8, 8, 8), 5, 4)


def test_a_counter_that_only_the_data_bounds(check):
    def kernel(counts, a, m):
        for i in range(m):
            for j in range(counts[i]):
                for k in range(0, j, 3):
                    for c in range(m):
                        a[(k * m + c) * m + i] += j

    check(kernel, np.array([7, 0, 4]), np.zeros(81, np.int64), 3)
