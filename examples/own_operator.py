"""An operator of one's own, from a formula of single numbers."""

import math

import numpy as np

import opsmith


def soft_clip_gradient(x, dy, *, limit):
    return dy * (1 - math.tanh(x / limit) ** 2)


@opsmith.elementwise(gradient=soft_clip_gradient)
def soft_clip(x, *, limit=1.0):
    """`x`, bent smoothly into [-limit, limit]."""
    return limit * math.tanh(x / limit)


if __name__ == "__main__":
    print(soft_clip(np.float32([-100, 0, 1]), limit=2.0))
