"""Whether a name has a job that is to be brought back after a preemption. `down`, `stop` and `cancel` call that off."""

from pathlib import Path

from provision.state import home


def folder(name: str) -> Path:
    return home.path("slices", name, "recovery")


def pending(name: str) -> str | None:
    """The id of its current attempt."""
    path = folder(name) / "pending"
    return path.read_text() if path.exists() and not is_called_off(name) else None


def set_pending(name: str, job_id: str) -> None:
    home.write_atomically(folder(name) / "pending", job_id)


def call_off(name: str) -> None:
    if folder(name).exists():
        (folder(name) / "called-off").touch()


def is_called_off(name: str) -> bool:
    return (folder(name) / "called-off").exists()
