"""Takes the credentials out of a resolved config, and leaves references to them in their place."""

from __future__ import annotations

import os
import re
from dataclasses import asdict
from typing import Any

from runner import secrets
from runner.config.errors import BadKey
from runner.config.schema import Config


def require_variables(tree: dict[str, Any]) -> None:
    """Before resolving, for a plainer message than OmegaConf's."""
    for name in re.findall(rf"(?<!\\){secrets.REFERENCE.pattern}", str(tree)):
        if name not in os.environ:
            raise BadKey(
                "config",
                f"The config takes {name} from the environment, and it is not set. "
                f"Run: export {name}=...",
            )


def hide_credentials(config: Config, written: dict[str, Any]) -> None:
    """`written` is the tree that it was resolved from."""
    own = {name: value for name, value in config.env.items() if secrets.is_secret(name, value)}
    text = str(written)
    # A variable's name may itself come from another key, so long values are looked for anyway.
    referred = {
        name: value
        for name, value in (os.environ.items() if "oc.env" in text else ())
        if secrets.is_secret(name, value) and (name in text or len(value) > 11)
    }
    options = {"workload": written["workload"], "sizes": written["sizes"]["params"]}
    typed = {n: v for n, v in secrets.typed_in(options).items() if "${" not in v}
    if not (found := referred | own | typed):
        return

    def hide(value: Any, raw: Any) -> Any:
        if isinstance(value, dict) and isinstance(raw, dict):
            return {key: hide(item, raw.get(key)) for key, item in value.items()}
        # Text that was typed is searched only for values too long to be there by chance.
        wanted = found if "${" in str(raw) else secrets.secrets_in(own) | typed
        return secrets.map_texts(lambda each: secrets.hidden(each, wanted), value)

    config.workload = hide(config.workload, written["workload"])
    config.sizes.params = hide(config.sizes.params, written["sizes"]["params"])
    config.label = hide(config.label, written["label"])
    config.env = hide(config.env, written["env"]) | {name: secrets.reference(name) for name in own}
    names = secrets.REFERENCE.findall(str(asdict(config)))
    config.secrets = {name: found[name] for name in names if name in found}
