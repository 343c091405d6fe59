"""Commands on a pod, each beside its baseline on the same local workers. It needs gcloud and rsync."""

import os
import shlex
import sys
from pathlib import Path

from meter import Cost
from stage import commit, cost_of, edit, shell, side_by_side, staged, write_tree

from provision.localcloud.control import LocalCloud
from provision.resources import COLLECTION

ROUNDS = 9
FAST_SSH = ["-oKexAlgorithms=curve25519-sha256", "-oControlMaster=auto", "-oControlPersist=5m", "-oControlPath=../%C"]


def row(work: str, baseline: str, ours: Cost, theirs: Cost) -> None:
    figures = [f"{cost.wall:.2f} / {cost.cpu:.2f}" for cost in (ours, theirs)]
    ratios = f"{theirs.wall / ours.wall:.2f} / {theirs.cpu / ours.cpu:.2f}"
    print("|", " | ".join([work, baseline, *figures, ratios]), "|", flush=True)


def on_all(workers: int, command: str) -> str:
    return f"for n in {{0..{workers - 1}}}; do {command} & p+=($!); done; for n in ${{p[@]}}; do wait $n || exit; done"


def ssh(name: str) -> str:
    return f"ssh -F {os.environ['TPUVM_HOME']}/slices/{name}/ssh_config"


def gcloud(cloud: LocalCloud, verb: str, rest: str) -> str:
    port = f"-{'p' if verb == 'ssh' else 'P'}{cloud.ssh_port}"
    flags = " ".join(f"--{verb}-flag={flag}" for flag in (port, *FAST_SSH))
    quiet = "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING=true CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK=true"
    where = f"HOME={Path('../gcloud').resolve()} CLOUDSDK_CONFIG=../gcloud/config"
    return f"{where} {quiet} gcloud -q compute tpus tpu-vm {verb} {rest} --zone=europe-west4-a --worker=all {flags}"


def first_up() -> None:
    ours = cost_of("tpuvm up big --type v3-256")
    shell("tpuvm inventory big > ../hosts.yml; tpuvm run big -- 'cd ~/.tpuvm; rm -r env envs bin activate.sh login.sh'")
    Path("../ansible_collections/tpuvm").mkdir(parents=True)
    Path("../ansible_collections/tpuvm/workers").symlink_to(COLLECTION)
    settings = "forks = 32\ninternal_poll_interval = 0.02\ncollections_path = .\nhome = .\n"
    Path("../ansible.cfg").write_text(f"[defaults]\n{settings}")
    layers = shlex.quote('{"tpuvm_layers": ["system", "variables", "python", "environment"]}')
    theirs = cost_of(f"cd .. && LC_ALL=C.UTF-8 ansible-playbook -i hosts.yml tpuvm.workers.apply -e {layers}")
    row("First `up`, 32 workers", "our playbook alone, from the laptop", ours, theirs)


def runs(cloud: LocalCloud) -> None:
    shell("mkdir -p ../gcloud/.ssh && ssh-keygen -q -t rsa -N '' -f ../gcloud/.ssh/google_compute_engine")
    # TPUVM_BARE lets the baselines skip the environment's activation, which `run` does not skip.
    lines = ["tpuvm run big -- true", on_all(32, f"{ssh('big')} big.$n TPUVM_BARE=1 true")]
    ours, bare, theirs = side_by_side([*lines, gcloud(cloud, "ssh", "bench@big --command='TPUVM_BARE=1 true'")], ROUNDS)
    row("`run -- true`, 32 workers", "`gcloud ... ssh --worker=all`", ours, theirs)
    row("The same", "bare parallel `ssh`", ours, bare)


def syncs(cloud: LocalCloud) -> str:
    write_tree(5000, 10_000)
    commit()
    copy = int(shell("git ls-files -z | tar --null -cT - | gzip | wc -c"))
    before = cloud.steer("inspect")["bytes_from_outside"]
    shell("tpuvm sync big")
    sent = cloud.steer("inspect")["bytes_from_outside"] - before
    rsync = on_all(
        32, f"rsync -a --delete --exclude .git -e '{ssh('big')}' --rsync-path='TPUVM_BARE=1 rsync' . big.$n:copy"
    )
    row("Sync a one-line edit, 32 workers", "parallel rsync", *side_by_side(["tpuvm sync big", rsync], ROUNDS, edit))
    shell("tpuvm down big --yes")
    return f"A first sync to 32 workers sent {sent:,} bytes, {sent / copy:.2f} times one tar.gz ({copy:,})."


def on_eight(cloud: LocalCloud) -> None:
    shell("tpuvm up small --type v3-64")
    clients = f"{sys.executable} -c 'import google.cloud.tpu_v2, googleapiclient.discovery'"
    row(
        "`up` with nothing to do, 8 workers",
        "importing Google's two clients",
        *side_by_side(["tpuvm up small", clients], ROUNDS),
    )
    (ours,) = side_by_side(["tpuvm sync small"], ROUNDS, edit)
    copying = "ssh-add -q ../gcloud/.ssh/google_compute_engine && " + gcloud(
        cloud, "scp", "--recurse src bench@small:copy"
    )
    theirs = cost_of(f"ssh-agent sh -c {shlex.quote(copying)}")
    row("Sync a one-line edit, 8 workers", "`gcloud ... scp --recurse`, once", ours, theirs)


def main() -> None:
    print("| Work | Baseline | tpuvm: wall / CPU, s | Baseline: wall / CPU, s | Baseline / tpuvm |\n|" + "---|" * 5)
    with staged() as cloud:
        row(
            "`tpuvm --help`",
            '`python -c "import click"`',
            *side_by_side(["tpuvm --help", f"{sys.executable} -c 'import click'"], 30),
        )
        first_up()
        runs(cloud)
        uplink = syncs(cloud)
        on_eight(cloud)
        print(f"\n{uplink}", flush=True)


if __name__ == "__main__":
    main()
