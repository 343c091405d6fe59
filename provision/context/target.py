"""The former name of `Context`."""

from provision.context.context import Context as Target
from provision.context.context import Opener

__all__ = ["Opener", "Target"]
