"""`compile_cache`: a bucket, or a folder on the workers, that keeps compiled programs."""

import os
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from provision.errors import shown
from provision.spec.mounts import REGION, bucket_address
from provision.spec.values import refuse_mistyped_scheme

_OFF = ("off", "false", "no", "none")
_LONGEST_PATH = 1000


def _place(value: Any, info: ValidationInfo) -> str | None:
    if value is None or str(value).strip().lower() in _OFF:
        return None
    text = value.strip() if isinstance(value, str) else ""
    if text.lower().startswith("gs://"):
        return bucket_address(text)
    if "://" not in text:
        refuse_mistyped_scheme(text)
    is_switch = text.lower() in ("on", "true", "yes", "auto")
    if not text or is_switch or text.startswith("~") or re.match(r"\w+:/", text) or not text.isprintable():
        raise ValueError(f"{shown(value)} is not gs://BUCKET/PATH, the full path of a folder on the workers, or off")
    if re.search(r"[{}$]", text.replace(REGION, "")):
        raise ValueError(f"{shown(text)} has braces or a $, and only {REGION} is filled in")
    if len(text) > _LONGEST_PATH:
        raise ValueError(f"a folder's path has at most {_LONGEST_PATH} characters")
    return os.path.abspath(os.path.join((info.context or {}).get("base", ""), text))


CompileCache = Annotated[str | None, BeforeValidator(_place)]
