"""A job's variables, as they may be written where others read them."""

from collections.abc import Collection, Mapping

from provision.agent.masking import SHORTEST_CERTAIN_SECRET
from provision.secret import MASK, Secret, hide_logins, hide_tokens, is_named_like_secret, redact


def masked(
    variables: Mapping[str, str], secrets: Mapping[str, Secret] | None = None, swept: Collection[str] = ()
) -> dict[str, str]:
    """A variable that is not declared as a secret is hidden too, if it is named like one or holds one.

    A `swept` variable is never hidden for its name, since its value is what tells the jobs' results apart.
    """
    known = secrets or {}

    def mask(name: str, value: str) -> str:
        if name in known or (name not in swept and is_named_like_secret(name, value)):
            return MASK
        return hide_tokens(hide_logins(redact(value, known.values())))

    return {name: mask(name, value) for name, value in variables.items()}


def secret_like(variables: Mapping[str, str], swept: Collection[str] = ()) -> dict[str, str]:
    """The variables that the record hides although they are not among `secrets`, with their values."""
    shown = masked(variables, swept=swept)
    return {name: value for name, value in variables.items() if shown[name] != value}


def values_to_mask(variables: Mapping[str, str], swept: Collection[str] = ()) -> list[str]:
    """Those of the hidden values that are long enough to look for in a command or a log."""
    return [value for value in secret_like(variables, swept).values() if len(value) >= SHORTEST_CERTAIN_SECRET]
