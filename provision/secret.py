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
_SECRET_KEY = r"(?:API|ACCESS|SECRET|PRIVATE|AUTH|LICENSE|ENCRYPTION|SIGNING|MASTER)_?KEY"
_TOKENIZER_WORDS = ("pad", "eos", "bos", "unk", "sep", "cls", "mask", "start", "end", "stop", "special", "image")
_TOKEN = "".join(rf"(?<!(?<![a-z]){word}[-_])" for word in _TOKENIZER_WORDS) + "token"
_SWITCH = r"\d{0,3}|(?i:true|false|yes|no|on|off)|<.*>|\[.*\]"  # The brackets are for a tokenizer's <pad> or [CLS].
_NUMBER_OR_PATH = r"[\d_.e+-]{1,16}|[~.]*/[\w./-]*"
_WORDS = r"[a-z]{1,15}\d{0,2}(?:[_./-][a-z]{0,15}\d{0,2})*"
# Each row has how a secret's name may end, and the values that show such a variable to be an ordinary setting.
_SECRET_NAMES = (
    (rf"SECRET|PASSWORD|PASSWD|(?<=_)PWD|{_SECRET_KEY}", ""),
    (rf"{_TOKEN}|PASS|PAT", _SWITCH),
    ("KEY", f"{_SWITCH}|{_NUMBER_OR_PATH}|{_WORDS}"),
    (
        rf"(?:{_TOKEN}|SECRET|PASSWORD|PASSWD|CREDENTIALS?|WEBHOOKS?|{_SECRET_KEY})(?:_.*)?",
        f"{_SWITCH}|{_NUMBER_OR_PATH}",
    ),
)
_WEBHOOK = r"(?i)(hooks\.slack\.com/|discord(?:app)?\.com/api/webhooks/)\S+"
_LABELLED_VALUE = (
    rf"(?i)((?<![a-z])(?:(?:api[-_]?key|{_TOKEN}|secret|password)[= :]+|(?:signature|sig)=))[\w.%+/=-]{{8,}}"
)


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
    """Whether a variable's name says that it is a secret. The value tells WANDB_KEY from SORT_KEY=length."""
    return any(
        re.search(rf"(?i)(?:^|_)(?:{ending})(?:_?\d+)?$", name) and not re.fullmatch(ordinary, value)
        for ending, ordinary in _SECRET_NAMES
    )


def hide_logins(text: str) -> str:
    """Return the text without the user and password of any URL. An SSH user alone, as in ssh://git@, is no secret."""
    return re.sub(r"(?<!ssh)://[^/@\s]+@|(?<=ssh)://[^/@\s:]*:[^/@\s]*@", f"://{MASK}@", text)


def hide_tokens(text: str) -> str:
    """Return the text without the access tokens, the webhooks and the values of `password=` and the like in it."""
    text = re.sub(KNOWN_TOKEN, MASK, text)
    text = re.sub(_WEBHOOK, rf"\1{MASK}", text)
    return re.sub(_LABELLED_VALUE, rf"\1{MASK}", text)
