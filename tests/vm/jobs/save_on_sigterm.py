"""Train until SIGTERM, then take 10 s to write the checkpoint named by the argument."""

import signal
import sys
import time
from pathlib import Path

received = []
signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
print("training")
while not received:
    time.sleep(0.1)
time.sleep(10)
Path(sys.argv[1]).write_text("weights")
print(f"saved after {len(received)} SIGTERM")
