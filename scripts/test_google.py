"""Try tpuvm on the smallest spot TPU in your own project, delete it, and print a report to paste into a bug.

It spends money: some minutes of one chip. With --local it rehearses on the local cloud.
"""

import argparse
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

from provision.cli.printing import harmless
from provision.spec import gcloud

_STEPS = (
    "doctor {name}",
    "up {name}",
    "sync {name}",
    "run {name} -- python hello.py",
    "run {name} -- 'echo locked memory limit in kB: $(ulimit -l)'",
    "run {name} --detach --hang-timeout 5m -- python hello.py",
    "logs {name} --follow",
    "top {name} --once",
    "pull {name} hello.txt pulled",
    "doctor {name}",
)
_HELLO = 'import platform\nprint(platform.platform(), file=open("hello.txt", "w"))\nprint("hello")\n'


def attempt(line: str, flags: list[str], folder: str, report: list[str]) -> bool:
    print(f"tpuvm {line}", file=sys.stderr)
    verb, *rest = shlex.split(line)
    started, command = time.monotonic(), [sys.executable, "-P", "-m", "provision", verb, *flags, *rest]
    # Ctrl-C must not reach the deletion.
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
        errors="replace", start_new_session=verb == "down",
    )  # fmt: skip
    report += [
        f"$ tpuvm {line}   # exit {done.returncode}, {time.monotonic() - started:.0f} s",
        done.stdout.strip(),
        "",
    ]
    return done.returncode == 0


def anonymous(text: str, project: str | None) -> str:
    text = re.sub(r"[\w.+-]+@[\w-]+(\.[\w-]+)+", "ACCOUNT", text).replace(str(Path.home()), "~")
    text = re.sub(r"\b\d{1,3}(\.\d{1,3}){3}\b", "ADDRESS", text)
    return harmless(text.replace(project, "PROJECT") if project else text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--type", "v5e-1"), ("--env", "jax"), ("--zone", "us-central1-a")):
        parser.add_argument(flag, default=default)
    for switch in ("--local", "--yes"):
        parser.add_argument(switch, action="store_true")
    chosen = parser.parse_args()
    project, name = (
        os.environ.get("TPUVM_PROJECT") or gcloud.setting("core", "project"),
        f"tpuvm-test-{os.urandom(3).hex()}",
    )
    question = f"Create a spot {chosen.type} in {chosen.zone} of {project}, which is billed, and delete it? [y/N] "
    if not (chosen.local or chosen.yes or (sys.stdin.isatty() and input(question).lower() == "y")):
        sys.exit("Nothing was created. With no terminal, agree by `make test-google YES=1`.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report: list[str] = []
    flags, passed = ["--local"] * chosen.local, False
    with tempfile.TemporaryDirectory() as folder:
        settings = f"type: {chosen.type}\nenv: {chosen.env}\nzone: {chosen.zone}\nspot: true\nworkdir: .\n"
        # Should this machine die, the slice still deletes itself.
        Path(folder, "tpuvm.yaml").write_text(f"{settings}max_lifetime: 1h\nidle_timeout: 15m\n")
        Path(folder, "hello.py").write_text(_HELLO)
        try:
            passed = all(attempt(step.format(name=name), flags, folder, report) for step in _STEPS)
        except KeyboardInterrupt:
            report.append("Interrupted.")
        finally:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
            deleted = attempt(f"down {name} --yes", flags, folder, report)
    where = "the local cloud (a rehearsal)" if chosen.local else "Google"
    head = f"tpuvm {metadata.version('tpuvm')}, Python {platform.python_version()}, {platform.platform()}, on {where}"
    print(
        "\n".join([f"{'Passed' if passed else 'FAILED'}: {head}", "```", anonymous("\n".join(report), project), "```"])
    )
    if not deleted:
        print(f"{name} MAY STILL BE BILLED. Run: tpuvm down {name} --yes", file=sys.stderr)
    return 0 if passed and deleted else 1


if __name__ == "__main__":
    sys.exit(main())
