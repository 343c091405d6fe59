"""gcloud's settings, read without starting gcloud."""

from collections.abc import Mapping
from pathlib import Path

from provision.errors import BadInput


def variable_name(section: str, name: str) -> str:
    return f"CLOUDSDK_{section}_{name}".upper()


def setting(variables: Mapping[str, str], section: str, name: str) -> str | None:
    """A property from its CLOUDSDK_ variable, else from the active configuration."""
    if value := variables.get(variable_name(section, name)):
        return value
    import configparser

    path = _active_configuration(variables)
    properties = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        properties.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise BadInput(f"gcloud's configuration {path} cannot be read", hint="gcloud init") from error
    return properties.get(section, name, fallback=None) or None


def _active_configuration(variables: Mapping[str, str]) -> Path:
    folder = Path(variables.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")
    marker = folder / "active_config"
    active = variables.get("CLOUDSDK_ACTIVE_CONFIG_NAME")
    if not active and marker.exists():
        active = marker.read_text().strip()
    return folder / "configurations" / f"config_{active or 'default'}"
