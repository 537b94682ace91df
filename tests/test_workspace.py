"""Buffers share workspace only if no launch lies within the lives of both."""

import itertools
import random

import pytest

from opsmith.core.dtypes import UINT8
from opsmith.core.view import View
from opsmith.families.shared.launch import launch
from opsmith.families.shared.workspace import laid_out


def using(*views):
    return launch("any.kernel", 1, n=1, nested=(views,))


@pytest.mark.parametrize("seed", range(50))
def test_buffers_in_use_together_lie_apart(seed):
    draw = random.Random(seed)
    sizes = draw.choices([1, 255, 256, 257, 5000], k=12)
    lives = {View.new([size], UINT8): sorted(draw.choices(range(9), k=2)) for size in sizes}
    launches = [using(*(view for view in lives if step in lives[view])) for step in range(9)]
    offsets, size = laid_out(launches, ())
    spans = {view: (offsets[view.buffer], offsets[view.buffer] + view.size) for view in lives}
    assert all(start % 256 == 0 and stop <= size for start, stop in spans.values())
    for a, b in itertools.permutations(lives, 2):
        if lives[a][0] <= lives[b][0] <= lives[a][1]:
            assert spans[a][1] <= spans[b][0] or spans[b][1] <= spans[a][0]


def test_a_chain_of_launches_needs_two_buffers():
    views = [View.new([1024], UINT8) for _ in range(9)]
    launches = [using(*pair) for pair in itertools.pairwise(views)]
    offsets, size = laid_out(launches, {views[0].buffer})
    assert (list(offsets.values()), size) == ([0, 1024] * 4, 2048)
