"""opsmith inside PyTorch. Importing this package registers `torch.ops.opsmith`."""

from opsmith.runtime.arrays import torch_kind

torch_kind()  # says how to install PyTorch if it is missing

from opsmith.pytorch.operators import register as register  # noqa: E402
from opsmith.pytorch.rules import ops  # noqa: E402

for _function in vars(ops).values():
    register(_function)
