"""gcloud's settings, read without starting gcloud."""

import configparser
import os
from pathlib import Path

from provision.errors import BadInput


def setting(section: str, name: str) -> str | None:
    """A property from its CLOUDSDK_ variable, else from the active configuration."""
    if value := os.environ.get(f"CLOUDSDK_{section}_{name}".upper()):
        return value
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
