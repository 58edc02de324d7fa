"""Where training runs: a GPU if there is one, and several processes under torchrun."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


class Cluster:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank, self.size = (distributed.get_rank(), distributed.get_world_size()) if joined else (0, 1)
        if device.type == "cuda":
            self._bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            self._bfloat16 = torch.cpu._is_avx512_bf16_supported()

    def fast_math(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16)

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its mean over the processes, in one exchange."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            means = (flat / self.size).split([tensor.numel() for tensor in tensors])
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.copy_(mean.view(tensor.shape))

    def from_first(self, value: T) -> T:
        """The first process's value, so that only its machine needs the checkpoint."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]


@contextmanager
def join_cluster() -> Iterator[Cluster]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    joining = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if joining:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Cluster(device)
    finally:
        if joining:
            distributed.destroy_process_group()
