"""A job's variables, as they may be written where others read them."""

from collections.abc import Collection, Mapping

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
