"""Runs every variant once on the GPU, for `make sanitize`."""

import kinds
import torch
import variants

if __name__ == "__main__":
    cuda = kinds.named("cuda")
    cores = torch.cuda.get_device_properties().multi_processor_count
    for call in variants.CALLS.values():
        cuda.call(*call(cores))
    print(f"ran {len(variants.CALLS)} variants")
