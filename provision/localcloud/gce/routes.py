"""All the calls that this package serves."""

from ..server import Route
from . import disks, groups, instances, offerings, operations, templates

ROUTES: list[Route] = [
    *instances.ROUTES,
    *groups.ROUTES,
    *templates.ROUTES,
    *disks.ROUTES,
    *offerings.ROUTES,
    *operations.ROUTES,
]
