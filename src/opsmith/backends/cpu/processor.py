"""The CPU that kernels are compiled for."""


def host() -> tuple[str, str]:
    """Its name and features. They are Numba's, whose settings can choose another CPU."""
    from numba.core.registry import cpu_target

    _, name, features = cpu_target.target_context.codegen().magic_tuple()
    return name, features


def has_feature(name: str) -> bool:
    return f"+{name}" in host()[1].split(",")
