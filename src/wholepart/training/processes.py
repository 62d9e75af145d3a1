"""The processes that train one model together, as ``torchrun`` or ``accelerate launch`` starts them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Processes:
    """This process's place among them. With one process, nothing is ever communicated."""

    rank: int
    count: int
    device: torch.device

    @staticmethod
    def join() -> "Processes":
        """Uses the caller's process group if there is one, and otherwise starts that which the launcher describes.

        The group stays open afterwards, since PyTorch cannot reliably start a second one in the same launch.
        """
        has_gpu = torch.cuda.is_available()
        device = torch.device("cuda" if has_gpu else "cpu")
        has_group = distributed.is_available() and distributed.is_initialized()
        if "LOCAL_RANK" in os.environ:
            if has_gpu:
                device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
                torch.cuda.set_device(device)
            if not has_group and int(os.environ.get("WORLD_SIZE", 1)) > 1:
                distributed.init_process_group("nccl" if has_gpu else "gloo")
                has_group = True
        if not has_group:
            return Processes(0, 1, device)
        return Processes(distributed.get_rank(), distributed.get_world_size(), device)

    @property
    def is_first(self) -> bool:
        """Only the first process writes files."""
        return self.rank == 0

    def __str__(self) -> str:
        kind = f"cuda ({torch.cuda.get_device_name(self.device)})" if self.device.type == "cuda" else "cpu"
        return f"{kind} with {self.count} {'process' if self.count == 1 else 'processes'}"

    def wait_for_all(self) -> None:
        if self.count > 1:
            distributed.barrier()

    def mean(self, values: Tensor) -> Tensor:
        """The mean of each process's `values`."""
        if self.count == 1:
            return values
        total = values.to(self.device, copy=True)
        distributed.all_reduce(total)
        return total / self.count

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        """Overwrites each tensor with the first process's."""
        if self.count > 1:
            for tensor in tensors:
                distributed.broadcast(tensor, src=0)
