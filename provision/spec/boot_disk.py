"""`boot_disk_size` and `boot_image`, as people write them."""

import math
import re
from typing import Any

from provision.catalog.backends import GOOGLE_IMAGES, IMAGE_PROJECT
from provision.errors import shown

_SMALLEST_GB = 10  # This is the size of Google's images.
_LARGEST_GB = 64 * 1024
_GB_IN = {"m": 1 / 1024, "g": 1, "t": 1024}  # Compute Engine's GB and TB are binary.
_NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"


def size_in_gb(value: Any) -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) ?(?:([mgt])(?:i?b|i)?)?", str(value).strip().lower(), re.ASCII)
    if match is None:
        raise ValueError(f"{shown(str(value))} is not a disk size, such as 200GB or 1TB")
    size = math.ceil(float(match[1]) * _GB_IN[match[2] or "g"])
    if not _SMALLEST_GB <= size <= _LARGEST_GB:
        raise ValueError(f"a boot disk holds from 10GB to 64TB, not {shown(str(value))} (try 200GB)")
    return size


def image_reference(text: str) -> str:
    """`NAME` or `family/NAME` in the slice's own project, else `projects/P/global/images/` and one of those."""
    path = re.sub(r"^(https?:)?//[^/]+/(compute/\w+/)?", "", text.strip().lower()).strip("/")
    match = re.fullmatch(
        rf"(?:(?:projects/(?P<project>[a-z0-9][-a-z0-9.:]*)/)?global/images/)?(?P<image>(?:family/)?{_NAME})", path
    ) or re.fullmatch(rf"(?P<project>[a-z0-9][-a-z0-9.:]*)/(?P<image>(?:family/)?{_NAME})", path)
    if match is None:
        raise ValueError(
            f"{shown(text)} is not a Compute Engine image: give NAME, family/NAME, or projects/P/global/images/NAME"
        )
    project, image = match["project"], match["image"]
    if image.removeprefix("family/").startswith(GOOGLE_IMAGES) and project in (None, IMAGE_PROJECT):
        project = IMAGE_PROJECT
        if "/" not in image and not re.search(r"-v\d{8}[a-z]?$", image):  # Only an image's own name has a date.
            image = f"family/{image}"
    return f"projects/{project}/global/images/{image}" if project else image


def image_path(reference: str, project: str) -> str:
    return reference if reference.startswith("projects/") else f"projects/{project}/global/images/{reference}"
