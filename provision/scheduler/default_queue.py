"""Which queue is meant by a command that has neither a name nor a config, as on another machine."""

from provision.context.context import Context
from provision.context.open import open_context
from provision.record import queues
from provision.record.place import open_place, owner_of
from provision.scheduler import service
from provision.scheduler.folder import QueueFolder
from provision.state import bindings
from provision.text import format_list


def find(ctx: Context, job: str | None = None) -> Context | None:
    """The context of the user's only queue, or of the only one that has this job."""
    if ctx.named or ctx.binding or ctx.settings.config or ctx.settings.variables.get("TPUVM_NAME"):
        return None
    names = _known_names(ctx)
    if ctx.name in names:
        return None
    found = [open_context(name, None, dict(ctx.settings.flags), ctx.local, ctx.yes, ctx.events) for name in names]
    if job:
        found = [other for other in found if _has_job(other, job)]
    if len(found) == 1:
        ctx.events.notice(f"Going by your queue {found[0].title}.")
        return found[0]
    if found:
        ctx.events.notice(f"Your queues: {format_list([other.name for other in found])}. Name one.")
    return None


def _known_names(ctx: Context) -> list[str]:
    if place := open_place(ctx):
        return queues.names(place, owner_of(ctx))
    return [
        binding.name
        for binding in bindings.all_readable()
        if binding.local == ctx.local and (binding.queue_flags or QueueFolder.of_name(binding.name).exists())
    ]


def _has_job(ctx: Context, job: str) -> bool:
    queue = service.find(ctx) or service.find_recorded(ctx)
    return queue is not None and service.select(queue.status().jobs, job) is not None
