"""Logit, LogitGrad, Shrink and in-place MaskedFill as two-phase aclnn calls.

python examples/aclnn_calls.py         # on NumPy arrays
python examples/aclnn_calls.py cuda    # on PyTorch tensors on the GPU
"""

import sys

import numpy as np

from opsmith import aclnn

ON_GPU = sys.argv[1:] == ["cuda"]


def tensor(values, dtype="float32"):
    array = np.array(values, dtype)
    if not ON_GPU:
        return array
    import torch

    return torch.from_numpy(array).cuda()


def check(status):
    if status != aclnn.ACLNN_SUCCESS:
        sys.exit(f"status {status}: {aclnn.aclGetRecentErrMsg()}")


def scratch(size):
    return tensor(np.zeros(size), "uint8") if size else None


def show(name, result):
    """Copying to the host waits for the stream."""
    print(name, [round(item, 4) for item in result.tolist()])


x, out = tensor([0.0, 0.25, 0.5, 0.9]), tensor([0, 0, 0, 0])

status, size, executor = aclnn.aclnnLogitGetWorkspaceSize(x, 1e-3, out)
check(status)
check(aclnn.aclnnLogit(scratch(size), size, executor, None))
show("Logit", out)

dy = tensor([1, 1, 2, 1])
status, size, executor = aclnn.aclnnLogitGradGetWorkspaceSize(x, dy, 1e-3, out)
check(status)
check(aclnn.aclnnLogitGrad(scratch(size), size, executor, None))
show("LogitGrad", out)

# An executor is spent by one run, unless it is made repeatable. Then its buffers can be swapped.
status, size, executor = aclnn.aclnnShrinkGetWorkspaceSize(x, 0.3, 0.1, out)
check(status)
check(aclnn.aclSetAclOpExecutorRepeatable(executor))
workspace = scratch(size)
for batch in (x, tensor([-2, -0.1, 0.1, 2])):
    check(aclnn.aclSetInputTensorAddr(executor, 0, batch))
    check(aclnn.aclnnShrink(workspace, size, executor, None))
    show("Shrink", out)
check(aclnn.aclDestroyAclOpExecutor(executor))

mask = tensor([1, 0, 0, 1], "bool")
status, size, executor = aclnn.aclnnInplaceMaskedFillScalarGetWorkspaceSize(x, mask, -1.0)
check(status)
check(aclnn.aclnnInplaceMaskedFillScalar(scratch(size), size, executor, None))
show("InplaceMaskedFillScalar", x)

# A mistake is a status, never an exception.
status, _, _ = aclnn.aclnnShrinkGetWorkspaceSize(x, -1.0, 0.0, out)
print(status, aclnn.aclGetRecentErrMsg())
