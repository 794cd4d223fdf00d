"""A strided sample is evenly spaced, and of about the size that was asked for."""

import numpy as np
import pytest

from daskclust.maths.strides import strided_sample


@pytest.mark.parametrize("most", [1, 2, 7, 50])
def test_the_size_is_bounded_and_the_rows_span_the_data(most):
    for n in range(300):
        sample = strided_sample(np.arange(n), most)
        if n < most:
            assert len(sample) == n
        else:
            assert most / 2 <= len(sample) <= most
            assert sample[0] == 0
            assert n - sample[-1] <= np.diff(sample).max(initial=n // most + 1)
            assert len(set(np.diff(sample))) <= 1
