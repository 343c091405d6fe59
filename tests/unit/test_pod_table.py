"""`top`'s table for a pod that does not fit the terminal."""

from provision.cli.output.pod_table import table
from provision.execution.metrics import Reading

HOST = {"cpu": 100, "memory_used": 1, "memory_total": 4, "disk_used": 1, "disk_total": 4, "note": ""}


def reading(worker, duty=90, waiting=False):
    devices = duty and [{"duty_cycle": duty, "hbm_used": 94 << 30, "hbm_total": 95 << 30}] * 8
    holders = [{"pid": 4194304, "command": "python a_script_with_a_long_name.py"}] * 4
    (made := Reading(worker)).take({**HOST, "devices": devices, "holders": holders, "waiting": waiting})
    return made


def test_64_workers_in_80_by_24():
    readings = [reading(worker) for worker in range(64)]
    readings[40:43] = reading(40, 20), reading(41, None), reading(42, None, waiting=True)
    readings[63].take(None, "did not answer SSH")
    lines = [text for text, _ in table("'lab'", readings, 24)]
    assert len(lines) == 24 and max(map(len, lines)) <= 80
    assert [line[:5] for line in lines[2:6]] == ["!  40", "!  41", "!  63", "    0"]
    assert "! Lagging: workers 40-41" in lines and "! Not answering: worker 63" in lines
    assert f"      0-63 {'█' * 40}!!…{'█' * 20}!" in lines
