"""A slice's name, where to look for it, and how messages speak of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SliceRef:
    name: str
    local: bool = False  # It is on the local cloud.
    named: bool = True  # The name was given on the command line, and is not the config's default.
    given_zones: tuple[str, ...] = ()  # The zones on this command line.
    bound_zone: str | None = None  # The zone in which the name's binding says that the slice is.
    bound_backend: str | None = None

    @property
    def zones(self) -> list[str]:
        """The zones to look in first. With none, the whole project has to be searched."""
        if self.given_zones:
            return list(self.given_zones)
        return [self.bound_zone] if self.bound_zone else []

    @property
    def title(self) -> str:
        return f"{self.name!r} (local)" if self.local else repr(self.name)

    @property
    def typed(self) -> str:
        """The name for a suggested command. Until it is bound, that command would go to Google without the flag."""
        return f"{self.name} --local" if self.local and self.bound_zone is None else self.name

    def place(self, project: str, zone: str) -> str:
        """Tells apart slices of one name in the records that this machine keeps."""
        return f"{'local' if self.local else 'google'}/{project}/{zone}"
