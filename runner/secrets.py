"""Keeps credentials out of all that a run saves or shows.

A config holds a reference in place of each one, and only a worker turns that back into the value.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

#: A shorter value would also match text that has nothing to do with it.
_SHORTEST = 6
_WORDS = re.compile(
    r".*(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|APIKEY|ACCESSKEY|PRIVATEKEY)"
    r"|SECRETS|CREDENTIALS|CREDS|KEY|PASS|PAT|AUTH|AUTHORIZATION|COOKIE|DSN|JWT|BEARER|WEBHOOK"
)
#: A password, or a token in the place of a name.
_LOGIN_IN_URL = re.compile(r"://(?:[^/\s:@]*:([^/\s@]+)|([^/\s:@]{16,}))@")
#: In a config, these may also name a model's token or a column, so the value decides.
_PLAIN_WORDS = re.compile(r".*TOKEN|KEY|PASS|PAT|AUTH")
_NAMES_A_PLACE = re.compile(r"FILE|PATH|DIR|NAME|ENV")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?!.*\.[a-z]{2,5}$)[\w.+/=~-]{12,}")
_ISSUED_KEY = re.compile(
    r"\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA|AIza)[\w-]{0,40}[^\W_]{16}[\w-]*"
)
REFERENCE = re.compile(r"\$\{oc\.env:([A-Za-z_]\w*)\}")


def is_secret(name: str, value: str = "") -> bool:
    """Whether a variable is named like a credential, or holds a URL with a password."""
    is_named_so = any(map(_WORDS.fullmatch, _words(name)))
    return is_named_so or name.upper().endswith("_PWD") or bool(_LOGIN_IN_URL.search(value))


def _words(name: str) -> list[str]:
    words = re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper())
    return [word.rstrip("0123456789") for word in words]


def typed_in(value: Any, path: tuple[str, ...] = ()) -> dict[str, str]:
    """The credentials among a config's values, each under a variable's name made from its key."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {n: v for key, item in items for n, v in typed_in(item, (*path, str(key))).items()}
    if not isinstance(value, str) or len(value) < _SHORTEST or REFERENCE.search(value):
        return {}
    name = re.sub(r"\W", "_", "_".join(path), flags=re.ASCII).upper()
    key = next((part for part in reversed(path) if not part.isdecimal()), "")
    words = _words(key)
    is_plain = all(_PLAIN_WORDS.fullmatch(w) or not _WORDS.fullmatch(w) for w in words)
    is_named_so = is_secret(key) and (not is_plain or "API" in words or _RANDOM.fullmatch(value))
    if _LOGIN_IN_URL.search(value) or (is_named_so and not _NAMES_A_PLACE.fullmatch(words[-1])):
        return {name if is_secret(name, value) else f"{name}_KEY": value}
    issued = _ISSUED_KEY.search(value)
    return {f"{name}_KEY": issued[0]} if issued else {}


def reference(name: str) -> str:
    return f"${{oc.env:{name}}}"


def secrets_in(variables: Mapping[str, str]) -> dict[str, str]:
    """Those whose values can be looked for in text."""
    found = ((name, value) for name, value in variables.items() if len(value) >= _SHORTEST)
    return {name: value for name, value in found if is_secret(name, value)}


def traces_of(variables: Mapping[str, str]) -> dict[str, str]:
    """As `secrets_in`, with each URL's password on its own too, for text that is only shown."""
    found = secrets_in(variables)
    logins = ((name, _LOGIN_IN_URL.search(value)) for name, value in found.items())
    return found | secrets_in({f"{n}_PASSWORD": m[1] or m[2] for n, m in logins if m})


def hidden(text: str, secrets: Mapping[str, str]) -> str:
    """With a reference in place of each value."""
    names = {value: name for name, value in secrets.items() if value and value in text}
    if not names:
        return text
    values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(values, lambda match: reference(names[match[0]]), text)


def blanked(content: bytes, secrets: Mapping[str, str]) -> bytes:
    """For a binary file, whose length must stay."""
    for value in map(os.fsencode, secrets.values()):
        content = content.replace(value, b"*" * len(value))
    return content


def revealed(value: Any, variables: Mapping[str, str] = os.environ) -> Any:
    """With the variables' values in place of the references to them."""

    def reveal(match: re.Match[str]) -> str:
        given = variables.get(match[1])
        return given if given is not None and is_secret(match[1], given) else match[0]

    return map_texts(lambda text: REFERENCE.sub(reveal, text), value)


def map_texts(function: Callable[[str], str], value: Any) -> Any:
    """Of the values in nested lists and dicts."""
    if isinstance(value, dict):
        return {key: map_texts(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_texts(function, item) for item in value)
    return function(value) if isinstance(value, str) else value
