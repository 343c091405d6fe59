"""Data-parallel training with TorchTPU. tpuvm tells torchrun about the slice, and it starts one process per device."""

import os

import torch
import torch.distributed as dist

STEPS, ROWS, FEATURES = 40, 32, 8


def main() -> None:
    on_tpu = os.environ.get("TPUVM_PLATFORM", "tpu") == "tpu"  # The local cloud's workers say "cpu".
    dist.init_process_group("tpu_dist" if on_tpu else "gloo")
    device, rank = torch.device("tpu" if on_tpu else "cpu"), dist.get_rank()
    truth = torch.randn(FEATURES, 1, generator=torch.Generator().manual_seed(0))
    torch.manual_seed(1 + rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(FEATURES, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if rank == 0:
        print(f"training on {dist.get_world_size()} {device.type.upper()} devices")
    for number in range(STEPS + 1):
        x = torch.randn(ROWS, FEATURES)
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x.to(device)), (x @ truth).to(device))
        loss.backward()
        optimizer.step()
        if number % 10 == 0:
            value = loss.item()  # Every rank reads it, so that all of them compile the same programs.
            if rank == 0:
                print(f"step {number:2d}  loss {value:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
