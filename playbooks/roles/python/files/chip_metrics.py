"""For each line that comes in, print a line of JSON: what libtpu's service, on the given port, says of each device."""

import json
import sys

import grpc
from tpu_info import device, metrics


def reading() -> list:
    # tpu-info needs the kind of chip only to know if it has one device or two, and refuses a wrong guess.
    for chip in (device.TpuChip.V4, device.TpuChip.V3):
        try:
            usages = metrics.get_chip_usage(chip, f"127.0.0.1:{sys.argv[1]}")
        except AssertionError:
            continue
        except grpc.RpcError:
            break
        return [
            {"id": u.device_id, "duty_cycle": u.duty_cycle_pct, "hbm_used": u.memory_usage, "hbm_total": u.total_memory}
            for u in usages
        ]
    return []


for _ in sys.stdin:
    print(json.dumps(reading()), flush=True)
