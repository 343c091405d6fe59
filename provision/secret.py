"""Values that must not be printed, and what looks like such a value although `secrets` does not list it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from provision.agent.masking import MASK, Masker

__all__ = ["KNOWN_TOKEN", "MASK", "Secret", "hide_logins", "hide_tokens", "is_named_like_secret", "redact"]

KNOWN_TOKEN = (
    r"\b(?:gh[pousr]_|github_pat_|gl(?:pat|dt|cbt)-|pypi-Ag|ya29\.|eyJ[\w-]{8,}\.eyJ)[\w.-]{16,}|\bhf_[A-Za-z]{30,}"
    r"|\bsk-(?:ant|proj)-[\w-]{80,}|\bAIza[\w-]{35}"
    r"|(?<=//dl\.cloudsmith\.io/)(?!public/|basic/)\w+|(?<=anaconda\.org/t/)[\w-]+"
)
_ENDS_LIKE_SECRET = r"(?i)(?:(?:^|_)(?:TOKEN|SECRET|PASSWORD|PASSWD|PASS|PAT|KEY|APIKEY)|_PWD)(?:_?\d+)?$"
_MENTIONS_SECRET = r"(?i)(?:^|_)(?:TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|WEBHOOKS?|(?:API|ACCESS)_?KEY)(?:$|_)"
_PLAIN_VALUE = r"(?i)[\d_.e+-]{0,16}|true|false|yes|no|on|off|[~.]*/[\w./-]*"  # A number, a switch or a path.
_WEBHOOK = r"(?i)(hooks\.slack\.com/|discord(?:app)?\.com/api/webhooks/)\S+"
_LABELLED_VALUE = r"(?i)((?<![a-z])(?:(?:api[-_]?key|token|secret|password)[= :]+|(?:signature|sig)=))[\w.%+/=-]{8,}"


@dataclass(frozen=True, repr=False)
class Secret:
    _value: str

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return MASK


def redact(text: str, secrets: Iterable[Secret]) -> str:
    return Masker(secret.reveal() for secret in secrets).text(text)


def is_named_like_secret(name: str, value: str) -> bool:
    """Whether a variable's name says that it is a secret. The value tells HF_TOKEN_WRITE from TOKEN_BUDGET."""
    if re.search(_ENDS_LIKE_SECRET, name):
        return True
    return bool(re.search(_MENTIONS_SECRET, name)) and not re.fullmatch(_PLAIN_VALUE, value)


def hide_logins(text: str) -> str:
    """Return the text without the user and password of any URL. An SSH user alone, as in ssh://git@, is no secret."""
    return re.sub(r"(?<!ssh)://[^/@\s]+@|(?<=ssh)://[^/@\s:]*:[^/@\s]*@", f"://{MASK}@", text)


def hide_tokens(text: str) -> str:
    """Return the text without the access tokens, the webhooks and the values of `password=` and the like in it."""
    text = re.sub(KNOWN_TOKEN, MASK, text)
    text = re.sub(_WEBHOOK, rf"\1{MASK}", text)
    return re.sub(_LABELLED_VALUE, rf"\1{MASK}", text)
