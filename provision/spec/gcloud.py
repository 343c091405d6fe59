"""gcloud's settings, read without starting gcloud."""

import os
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path

from provision.errors import BadInput

# Laid over the process's variables, so that one thread can use the local cloud while another uses Google.
overlay: ContextVar[Mapping[str, str]] = ContextVar("overlay")


def variable(name: str) -> str | None:
    return overlay.get({}).get(name) or os.environ.get(name) or None


def storage_endpoint() -> str:
    endpoint = os.environ.get("STORAGE_EMULATOR_HOST") or setting("api_endpoint_overrides", "storage")
    return (endpoint or "https://storage.googleapis.com").rstrip("/").removesuffix("/storage/v1")


def setting(section: str, name: str) -> str | None:
    """A property from its CLOUDSDK_ variable, else from the active configuration."""
    if value := variable(f"CLOUDSDK_{section}_{name}".upper()):
        return value
    import configparser

    folder = Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")
    marker = folder / "active_config"
    active = os.environ.get("CLOUDSDK_ACTIVE_CONFIG_NAME") or (marker.read_text().strip() if marker.exists() else "")
    path = folder / "configurations" / f"config_{active or 'default'}"
    properties = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        properties.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise BadInput(f"gcloud's configuration {path} cannot be read", hint="gcloud init") from error
    return properties.get(section, name, fallback=None) or None
