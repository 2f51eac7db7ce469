"""Random networks against eager mode, in float64."""

import os

import pytest
from against_eager import Pair, counting, left_to_pytorch
from random_modules import network_and_input

CASES = int(os.environ.get("KERNELS_TEST_CASES", "24"))


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_network_trains_and_infers_as_in_eager_mode(seed):
    network, make_input = network_and_input(seed)
    is_dynamic = seed % 3 == 0
    pair = Pair(network, dynamic=is_dynamic)
    with counting() as stats:
        for more in (0, 3 * is_dynamic):
            pair.check(make_input(more))
        for module in (pair.module, pair.eager):
            module.train(seed % 4 == 0)
        for more in (0, 4 * is_dynamic):
            pair.check(make_input(more), is_training=False)
    assert stats.ran["convolution"] >= 4
    assert not left_to_pytorch(stats)
