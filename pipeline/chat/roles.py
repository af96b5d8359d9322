"""The bot's role, such as "doctor". The model reads it as a system message; the default role has none."""

import re
from collections.abc import Sequence

from pipeline.corpus.templates import choose_article
from pipeline.errors import PipelineError

DEFAULT_ROLE = "friend"

_ROLE_INSTRUCTION = r"(?:^|\b(?:you are|you're|act(?:ing)? as|play|pretend to be|be|role(?: is|:)) (?:[\w'-]+ ){0,3}?)"


def format_role(role: str) -> str:
    """The system message with which the model is trained for `role`."""
    return "" if role == DEFAULT_ROLE else f"You are {choose_article(role)} {role}."


def validate_role(role: str, roles: Sequence[str]) -> str:
    """`role` as it is spelled in `roles`."""
    for known_role in roles:
        if known_role.casefold() == role.strip().casefold():
            return known_role
    raise PipelineError(f"This model was not trained for the role {role!r}. Choose one of: {', '.join(roles)}.")


def find_role(system_message: str, roles: Sequence[str]) -> str | None:
    """The first of `roles` that `system_message` assigns to the bot, as in "Act as a kind doctor."."""
    alternatives = "|".join(map(re.escape, sorted(roles, key=len, reverse=True)))
    match = re.search(rf"{_ROLE_INSTRUCTION}({alternatives})\b(?!')", system_message, re.IGNORECASE)
    return validate_role(match[1], roles) if match else None
