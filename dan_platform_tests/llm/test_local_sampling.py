import numpy as np
import pytest

from dan_platform.llm.local.generation import Sampler


@pytest.mark.parametrize(
    ("temperature", "top_p", "weights"),
    [
        (1, 1, [2, 5, 3]),
        (0.5, 1, [4, 25, 9]),
        (1, 0.6, [0, 5, 3]),
        (1, 0, [0, 1, 0]),
        (0, 1, [0, 1, 0]),
    ],
)
def test_draws_follow_the_distribution(temperature, top_p, weights):
    sampler = Sampler(temperature, top_p, seed=0)
    logits = np.log(np.array([0.2, 0.5, 0.3], np.float32))
    shares = np.bincount([sampler.draw(logits) for _ in range(3000)], minlength=3) / 3000

    assert shares == pytest.approx(np.array(weights) / sum(weights), abs=0.03)
