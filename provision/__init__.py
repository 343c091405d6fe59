"""tpuvm: a Cloud TPU VM or pod as a ready, reproducible machine. What `__all__` names is the Python API."""

TYPE_CHECKING = False  # Importing this from `typing` would slow down `tpuvm --help`.
if TYPE_CHECKING:
    from provision.api import RunResult, Slice, SyncResult, Worker, WorkerResult, down, run, sync, temporary, up
    from provision.api import list_slices as list
    from provision.errors import BadInput, NoCapacity, TpuvmError
    from provision.events import Events

__all__ = [
    "BadInput",
    "Events",
    "NoCapacity",
    "RunResult",
    "Slice",
    "SyncResult",
    "TpuvmError",
    "Worker",
    "WorkerResult",
    "down",
    "list",
    "run",
    "sync",
    "temporary",
    "up",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from provision import api, errors

        return api.list_slices if name == "list" else getattr(api, name, None) or getattr(errors, name)
