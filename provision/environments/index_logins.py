"""The variables from which uv and Poetry read the login of a named index."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from provision.secret import Secret

_VARIABLE = r"(?:UV_INDEX|POETRY_HTTP_BASIC)_(\w+_(?:USERNAME|PASSWORD))"


def prefixes(index_name: str) -> tuple[str, str]:
    name = re.sub(r"\W", "_", index_name).upper()
    return f"UV_INDEX_{name}", f"POETRY_HTTP_BASIC_{name}"


def derived_secrets(secrets: Mapping[str, Secret]) -> dict[str, Secret]:
    """Each login under the name that uv reads, and quoted for a URL, where a `/` or `#` would end it."""
    derived = {}
    for name, secret in secrets.items():
        if login := re.fullmatch(_VARIABLE, name):
            derived[f"UV_INDEX_{login[1]}"] = secret
            derived[f"QUOTED_{name}"] = Secret(quote(secret.reveal(), safe="", errors="surrogateescape"))
    return derived


def with_quoted_variables(text: str) -> str:
    return re.sub(rf"\$\{{({_VARIABLE})\}}", r"${QUOTED_\1}", text)
