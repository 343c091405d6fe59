"""Try tpuvm on the smallest spot TPU in your own project, delete it, and print a report to paste into a bug.

It spends money: some minutes of one chip. With --local it runs on the local cloud.
With --probes it also reports what Google does not document, which takes two more such slices, one after the other.
"""

import argparse
import contextlib
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from google_probes import Observation, Probe

from provision.cli.output.console import harmless
from provision.context.open import open_context
from provision.events import Events
from provision.spec import gcloud

_STEPS = (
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


@dataclass(frozen=True)
class Trial:
    """One slice: its settings, the commands after its `up`, and what is then observed of it."""

    settings: str
    steps: tuple[str, ...]
    observe: Observation
    last_steps: tuple[str, ...] = ()


def attempt(line: str, flags: list[str], folder: str, report: list[str]) -> bool:
    print(f"tpuvm {line}", file=sys.stderr)
    verb, *rest = shlex.split(line)
    started, command = time.monotonic(), [sys.executable, "-P", "-m", "provision", verb, *flags, *rest]
    # Ctrl-C must not reach the deletion.
    done = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=verb == "down",
    )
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


def run_trial(trial: Trial, name: str, chosen: argparse.Namespace, report: list[str]) -> tuple[bool, bool]:
    """Whether every step passed, and whether the slice is known to be deleted."""
    flags = ["--local"] if chosen.local else []
    passed = False
    with tempfile.TemporaryDirectory() as folder:

        def run(*steps: str) -> bool:
            return all(attempt(step.format(name=name), flags, folder, report) for step in steps)

        # Should this machine die, the slice still deletes itself.
        common = f"type: {chosen.type}\nzone: {chosen.zone}\nworkdir: .\nmax_lifetime: 1h\nidle_timeout: 15m\n"
        config = Path(folder, "tpuvm.yaml")
        config.write_text(common + trial.settings)
        Path(folder, "hello.py").write_text(_HELLO)
        try:
            if run("doctor {name}"):
                probe = None
                if chosen.probes:
                    ctx = open_context(name, config, {}, local=chosen.local, yes=True, events=Events())
                    probe = Probe(ctx.cloud, chosen.zone, name)
                with probe.watching_host_keys(report) if probe else contextlib.nullcontext():
                    is_up = run("up {name}")
                if is_up and run(*trial.steps):
                    if probe:
                        report += [*trial.observe(probe), ""]
                    passed = run(*trial.last_steps)
        except KeyboardInterrupt:
            report.append("Interrupted.")
        finally:
            handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
            deleted = run("down {name} --yes")
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return passed, deleted


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--type", "v5e-1"), ("--env", "jax"), ("--zone", "us-central1-a")):
        parser.add_argument(flag, default=default)
    for switch in ("--local", "--yes", "--probes"):
        parser.add_argument(switch, action="store_true")
    chosen = parser.parse_args()
    project = os.environ.get("TPUVM_PROJECT") or gcloud.setting(os.environ, "core", "project")
    trials = [Trial(f"env: {chosen.env}\nspot: true\n", _STEPS, Probe.preemption)]
    what = f"a spot {chosen.type}"
    if chosen.probes:
        trials.append(Trial("env: base\nspot: true\nqueued: true\nwait: 20m\n", (), Probe.marks, ("status {name}",)))
        trials.append(Trial("env: base\n", ("stop {name}",), Probe.update_when_stopped, ("start {name}",)))
        what = f"a spot, a queued spot and an on-demand {chosen.type}, in turn,"
    question = f"Create and then delete {what} in {chosen.zone} of {project}? That is billed. [y/N] "
    if not (chosen.local or chosen.yes or (sys.stdin.isatty() and input(question).lower() == "y")):
        sys.exit("Nothing was created. With no terminal, agree by `make test-google YES=1`.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report: list[str] = []
    for trial in trials:
        name = f"tpuvm-test-{os.urandom(3).hex()}"
        passed, deleted = run_trial(trial, name, chosen, report)
        if not (passed and deleted):
            break
    where = "the local cloud (nothing was billed)" if chosen.local else "Google"
    head = f"tpuvm {metadata.version('tpuvm')}, Python {platform.python_version()}, {platform.platform()}, on {where}"
    print(
        "\n".join([f"{'Passed' if passed else 'FAILED'}: {head}", "```", anonymous("\n".join(report), project), "```"])
    )
    if not deleted:
        print(f"{name} MAY STILL BE BILLED. Run: tpuvm down {name} --yes", file=sys.stderr)
    return 0 if passed and deleted else 1


if __name__ == "__main__":
    sys.exit(main())
