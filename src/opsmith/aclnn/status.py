"""Status codes, and the message of each thread's latest failure."""

import functools
import threading
import traceback
from collections.abc import Callable
from typing import Any, ParamSpec

from opsmith.core.errors import MissingBinary
from opsmith.runtime import plan

P = ParamSpec("P")

ACLNN_SUCCESS = 0
ACLNN_ERR_PARAM_NULLPTR = 161001
ACLNN_ERR_PARAM_INVALID = 161002
ACLNN_ERR_RUNTIME_ERROR = 361001
ACLNN_ERR_INNER = 561000
ACLNN_ERR_INNER_INFERSHAPE_ERROR = 561001
ACLNN_ERR_INNER_TILING_ERROR = 561002
ACLNN_ERR_INNER_FIND_KERNEL_ERROR = 561003
ACLNN_ERR_INNER_NULLPTR = 561103

recent = threading.local()


class Failure(Exception):
    """Its arguments are a status and a message."""


def status_of(error: Exception) -> int:
    if isinstance(error, MissingBinary):
        return ACLNN_ERR_INNER_FIND_KERNEL_ERROR
    steps = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    if plan.tiled.__code__ in steps:
        return ACLNN_ERR_INNER_TILING_ERROR
    if isinstance(error, IndexError | TypeError | ValueError):
        return ACLNN_ERR_PARAM_INVALID
    if plan.make_plan.__code__ in steps:
        return ACLNN_ERR_INNER_INFERSHAPE_ERROR
    return ACLNN_ERR_RUNTIME_ERROR if isinstance(error, RuntimeError) else ACLNN_ERR_INNER


def failed(entry: str, error: Exception) -> int:
    """Record the error's message, and give its status."""
    status, text = error.args if isinstance(error, Failure) else (status_of(error), error)
    recent.message = f"{entry}: {text}"
    return int(status)


def gives_status(function: Callable[P, Any]) -> Callable[P, int]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> int:
        try:
            function(*args, **kwargs)
        except Exception as error:
            return failed(function.__name__, error)
        return ACLNN_SUCCESS

    return call


def required(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is None:
            raise Failure(ACLNN_ERR_PARAM_NULLPTR, f"{name} is None; it is required")


def aclGetRecentErrMsg() -> str:
    """What went wrong in this thread's latest call that failed; empty if none has."""
    return getattr(recent, "message", "")
