"""Data-parallel training with torch_xla. Every worker runs this, and `launch` starts one process for each chip."""

import os

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr

STEPS, ROWS, FEATURES = 40, 32, 8


def train(index: int) -> None:
    # On v2 and v3 a process has two replicas, each on a thread, so they must not share torch's global generator.
    shared, own = torch.Generator().manual_seed(0), torch.Generator().manual_seed(1 + xr.global_ordinal())
    device, truth = torch_xla.device(), torch.randn(FEATURES, 1, generator=shared)
    model = torch.nn.Linear(FEATURES, 1)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.1)
    xm.master_print(f"training on {xr.world_size()} {xr.device_type()} replicas")
    for number in range(STEPS + 1):
        x = torch.randn(ROWS, FEATURES, generator=own)
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x.to(device)), (x @ truth).to(device))
        loss.backward()
        xm.optimizer_step(optimizer, barrier=True)  # This averages the gradients over every replica of the slice.
        if number % 10 == 0:
            xm.master_print(f"step {number:2d}  loss {loss.item():.4f}")


if __name__ == "__main__":
    if os.environ["PJRT_DEVICE"] == "TPU":
        torch_xla.launch(train)
    else:
        train(0)  # The local cloud gets one replica, since torch_xla's collectives abort across CPU replicas.
