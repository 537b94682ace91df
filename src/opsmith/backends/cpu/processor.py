"""The CPU that kernels are compiled for."""

import functools


@functools.cache
def host() -> tuple[str, str]:
    """Its name and features. They are Numba's, whose settings can choose another CPU."""
    from opsmith.backends.cpu import lowering

    _, name, features = lowering.context().codegen().magic_tuple()
    return name, features


def has_feature(name: str) -> bool:
    return f"+{name}" in host()[1].split(",")
