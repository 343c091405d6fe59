import dataclasses

import click

from provision.cli import queued_jobs
from provision.cli.controller_options import on_recovering_controller
from provision.cli.options import json_option, name_and_job, with_context, yes_option
from provision.cli.output.console import show, show_json
from provision.context.context import Context
from provision.jobcontrol import service


@click.command("cancel", epilog="Example: tpuvm cancel lab")
@name_and_job
@click.option("--all", "everything", is_flag=True, help="Every job of yours that is running, and every --then.")
@yes_option
@json_option
@with_context()
@on_recovering_controller
def command(ctx: Context, job_id: str | None, everything: bool, as_json: bool) -> None:
    """End a detached job's whole process tree on every worker. It is not recovered, and its --then is not done.

    For a job that is over, this withdraws a --then that is still waiting. Without JOB, it withdraws all of those.
    JOB may also be an id that `submit` printed.
    """
    queued = queued_jobs.cancel(ctx, job_id, everything=everything)
    if queued is not None and (job_id or not ctx.known_route()):
        if as_json:
            return show_json({"cancelled": queued, "withdrawn": [], "then": []})
        return show(f"Cancelled {', '.join(queued)}." if queued else "There is nothing to cancel.")
    result = service.cancel(ctx, service.JobStore.of_slice(ctx.name), job_id, everything=everything)
    result.attempts += queued or []
    if as_json:
        withdrawn = [then.job for then in result.withdrawn]
        pending = [dataclasses.asdict(then) for then in result.pending]
        return show_json({"cancelled": result.attempts, "withdrawn": withdrawn, "then": pending})
    sentences = [f"Cancelled {', '.join(result.attempts)}."] if result.attempts else []
    sentences += [f"Withdrew the --then {then.action} of {then.job}." for then in result.withdrawn]
    if result.between_slices:
        sentences.append(_describe_what_is_left(ctx))
    elif sentences and not result.pending:
        sentences.append(f"{ctx.title} is left as it is.")
    show(" ".join(sentences) or "There is nothing to cancel.")
    for then in result.pending:
        whose = f"{then.user}'s job" if then.user else "Job"
        show(f"{whose} {then.job}: {then.describe()}.")
        if then.can_be_withdrawn and not then.user:
            show(f"`tpuvm cancel {ctx.name} {then.job}` withdraws that.")


def _describe_what_is_left(ctx: Context) -> str:
    from provision.slices import cost

    left, may_exist = cost.what_is_left(ctx.cloud, ctx.ref)
    return f"Now {left}." + (f" `tpuvm down {ctx.name}` deletes it." if may_exist else "")
