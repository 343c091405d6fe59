"""Find credentials in URLs: those written out, which are refused, and the values of variables, which are hidden."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from provision.errors import BadInput
from provision.secret import KNOWN_TOKEN, MASK, Secret, is_named_like_secret

VARIABLE = r"\$\{([A-Z0-9_]+)\}"  # pip and uv fill in only this form.
_URL = r"[A-Za-z][A-Za-z0-9+]{0,15}://[^\s`]+"
# Some services take the token as the user name, and one of these placeholders as the password.
_NO_PASSWORD = r"(?i:x-oauth-basic|x-access-token|nopass|token|x)?"
_HARMLESS_LOGIN = rf"(?:[^:]*:)?{VARIABLE}|{VARIABLE}:{_NO_PASSWORD}"
# A password that holds /, ?, # or a space ends the host early, so its start looks like a host with an invalid port.
_BROKEN_LOGIN = (
    r"(?<=://)[^/\s:@\[]*:(?!\d+(?:[/?#\s`]|$)|\$\{)[^@\n/?#\s`]*[/?# `][^\n]{0,500}@"
    r"|(?<=://)(?!localhost\b)[\w+%=:-]+[/?#]\S{0,500}@(?=(?:[\w.-]+\.[A-Za-z]+|(?:\d+\.){3}\d+)(?::\d+)?/)"
)
_SECRET_PARAMETER = (
    r"(?i).*(token|secret|password|passwd|credentials?|signature|(api|access|auth|license)[-_]?key(id)?)"
    r"|key|sig|auth|authorization|jwt|pass|pwd|pat"
)
_PUBLIC_PARAMETER = r"(?i)ref|rev|at|commit|tag|branch|id|generation|egg|subdirectory|md5|sha\d*|hash|path|version.*"
_RANDOM_VALUE = r"(?=.*\d)(?=.*[A-Za-z])[\w%+/=-]{20,}"
_SHORTEST_VALUE = 4  # Hiding "1" or "no" would garble the text.
_SHORTEST_TOKEN = 8  # Anything shorter turns up in other URLs by chance.


def find_urls(text: str) -> list[str]:
    """Return the URLs in a requirement or an option, including those that start with a variable."""
    found = re.findall(rf"{_URL}|(?<![^\s=@])(?:git\+)?\$\{{\S+", text)
    return [url.rstrip("\"';,") for url in found]


def variables_in(texts: Iterable[str]) -> list[str]:
    return sorted(set(re.findall(VARIABLE, " ".join(texts))) - {"PROJECT_ROOT"})


def split_login(url: str) -> tuple[str, str]:
    """Return what stands before the host's @, and the URL without that."""
    parts = re.fullmatch(r"([^/]*://)([^/?#]*)@(.*)", url)
    return (parts[2], parts[1] + parts[3]) if parts else ("", url)


def host_of(url: str) -> str:
    return re.split(r"[/?#]", split_login(url)[1].partition("://")[2])[0].lower()


def hide_literals(text: str) -> str:
    """Return the text with every credential that is written out in one of its URLs hidden."""
    return re.sub(_URL, lambda url: _hide_in_url(url[0]), re.sub(_BROKEN_LOGIN, f"{MASK}@", text))


def _hide_in_url(url: str) -> str:
    login = split_login(url)[0]
    is_ssh_user = "ssh://" in url.lower() and ":" not in login
    is_hidden = login.endswith(":****")  # uv prints a password like this.
    if login and not is_ssh_user and not is_hidden and not re.fullmatch(_HARMLESS_LOGIN, login):
        url = re.sub(r"(?<=://).*@", f"{MASK}@", url)  # The password may hold a / or an @ too.
    url = re.sub(r"(?<=[?&#])(?:([^=&#]*)=)?([^&#)\"']*)", _hide_parameter, url)
    return re.sub(KNOWN_TOKEN, MASK, url)


def _hide_parameter(parameter: re.Match[str]) -> str:
    name, value = parameter[1] or "", parameter[2]
    if not value or re.search(VARIABLE, unquote(value)):
        return parameter[0]
    looks_random = re.fullmatch(_RANDOM_VALUE, value) and not re.fullmatch(_PUBLIC_PARAMETER, name)
    is_secret = looks_random or re.fullmatch(_SECRET_PARAMETER, name)
    return parameter[0].removesuffix(value) + MASK if is_secret else parameter[0]


def refuse_literals(text: str, source: str) -> None:
    if (hidden := hide_literals(text)) != text:
        raise literal_credential(source, next((url for url in find_urls(hidden) if MASK in url), "a URL"))


def literal_credential(source: str, hidden_url: str) -> BadInput:
    return BadInput(
        f"{source}: {hidden_url[:200]} holds a credential, which must not go into the lock",
        hint="write ${TOKEN} in its place (after `user:` in a login), export TOKEN, and list it under `secrets`",
    )


def exported_secrets() -> dict[str, str]:
    """Return the variables that look like secrets. A setup.py or a remote file can put any of them in a URL.

    A plain word, such as `postgres`, is left out, since it may be in a URL by chance.
    """
    return {
        name: value
        for name, value in os.environ.items()
        if is_named_like_secret(name, value) and len(value) >= _SHORTEST_TOKEN and not re.fullmatch("[a-z]{,15}", value)
    }


def _spellings(value: str) -> str:
    """Return a pattern for the value, with any of its characters percent-encoded or decoded."""

    def encoded(character: str) -> str:
        codes = "".join(f"%(?:25)?{byte:02X}" for byte in character.encode(errors="surrogateescape"))
        return f"(?:{codes}|{'[ +]' if character == ' ' else re.escape(character)})"

    return "(?i:" + "".join(map(encoded, unquote(value, errors="surrogateescape"))) + ")"


def secret_parts(value: str) -> list[str]:
    """Return the parts of a value that a URL may keep when the rest is cut off, less host and file names."""
    host = host_of(value)
    parts = [part for part in re.split(r"[/?#@&=:\s]", value) if len(part) >= _SHORTEST_TOKEN]
    return [part for part in parts if part.lower() not in host and not part.endswith((".whl", ".gz", ".zip", ".git"))]


def with_names(text: str, variables: Iterable[tuple[str, str]]) -> str:
    """Return the text with `${NAME}` in place of the value, for each pair of a name and a value."""
    for name, value in sorted(variables, key=lambda pair: -len(pair[1])):
        if len(value.strip()) >= _SHORTEST_VALUE:
            pieces = re.split(r"(\$\{\w+\})", text)  # The odd pieces are names that are in place already.
            pieces[::2] = [re.sub(_spellings(value.strip()), f"${{{name}}}", piece) for piece in pieces[::2]]
            text = "".join(pieces)
    return text


def hide(text: str, variables: Mapping[str, Secret]) -> str:
    """Return a program's output with `${NAME}` for each variable's value, and with no other credential."""
    values = [(name, secret.reveal()) for name, secret in variables.items()]
    parts = [(name, part) for name, value in values for part in secret_parts(value)]
    return hide_literals(with_names(text, [*values, *parts, *exported_secrets().items()]))
