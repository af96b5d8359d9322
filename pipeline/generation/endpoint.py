"""The API server: its address, its prices, and the API key that it may receive."""

import ipaddress
import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pipeline.errors import PipelineError
lazy from pipeline.generation.pricing import DEEPSEEK_SCHEDULES, FREE_SCHEDULE, PriceSchedule
lazy from pipeline.network import is_loopback_host

DEEPSEEK_HOST = "api.deepseek.com"
DEEPSEEK_URL = f"https://{DEEPSEEK_HOST}"
DEEPSEEK_KEY_VARIABLE = "DEEPSEEK_API_KEY"
DEFAULT_MODEL = "deepseek-flash"
LOCAL_DOMAIN_SUFFIXES = (".local", ".lan", ".internal", ".home.arpa")


@dataclass(frozen=True)
class Endpoint:
    """An OpenAI-compatible server. `price` is "IN,CACHED,OUT" in USD per million tokens."""

    base_url: str = DEEPSEEK_URL
    model: str = DEFAULT_MODEL
    price: str | None = None
    api_key_env: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            url = urlsplit(self.base_url)
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            is_valid = False
        # The message omits the URL, which may contain a secret.
        if not is_valid or url.username or url.password or url.query or any(map(str.isspace, self.base_url)):
            raise PipelineError("--base-url must look like http://127.0.0.1:8080/v1, with no password or query in it.")
        if self.is_deepseek and url.scheme != "https":
            raise PipelineError(f"An http:// URL would send the API key unencrypted. Use --base-url {DEEPSEEK_URL}")

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def is_deepseek(self) -> bool:
        return self.host == DEEPSEEK_HOST

    @property
    def is_loopback(self) -> bool:
        return is_loopback_host(self.host)

    @property
    def is_local(self) -> bool:
        """Whether the host is this machine or on a private network."""
        try:
            return not ipaddress.ip_address(self.host).is_global
        except ValueError:
            return "." not in self.host or self.host.endswith(LOCAL_DOMAIN_SUFFIXES)

    @property
    def has_deepseek_api_model(self) -> bool:
        """False for the open-weight models that Ollama serves, such as `deepseek-r1:8b`."""
        is_open_weight = ":" in self.model or self.model.startswith("deepseek-r1")
        return self.model.startswith("deepseek-") and not is_open_weight

    @property
    def bills_as_deepseek(self) -> bool:
        """A local server with a DeepSeek API model name may be a proxy, so it is not assumed to be free."""
        return self.is_deepseek or (self.is_local and self.has_deepseek_api_model)

    @property
    def is_self_hosted(self) -> bool:
        """Whether the server is assumed to run the model itself, at no cost."""
        return self.is_local and self.price is None and not self.bills_as_deepseek

    def get_price_schedule(self) -> PriceSchedule:
        if self.price is not None:
            return PriceSchedule.parse_flat(self.price)
        if self.is_self_hosted:
            return FREE_SCHEDULE
        if self.bills_as_deepseek and self.model in DEEPSEEK_SCHEDULES:
            return DEEPSEEK_SCHEDULES[self.model]
        raise PipelineError(
            f"No price is known for model {self.model!r} at {self.host}, so --budget cannot be enforced.\n"
            f"Pass --price IN,CACHED,OUT in USD per million tokens, or use {' or '.join(DEEPSEEK_SCHEDULES)}."
        )

    def get_api_key(self) -> str | None:
        """The key that this server may receive. A local server receives none unless `api_key_env` is set."""
        variable = self.api_key_env or (DEEPSEEK_KEY_VARIABLE if self.is_deepseek else None)
        if variable is None:
            if self.is_local:
                return None
            raise PipelineError(f"{self.host} needs its own API key. Pass its variable name with --api-key-env NAME.")
        if variable.upper() == DEEPSEEK_KEY_VARIABLE and not self.is_deepseek:
            raise PipelineError(
                f"{DEEPSEEK_KEY_VARIABLE} is sent to DeepSeek only. Put the key for {self.host} in another variable."
            )
        api_key = os.environ.get(variable, "").strip()
        if not api_key:
            # A value that is not a variable name may be the key itself, passed by mistake.
            is_variable_name = variable.isidentifier() and variable.isupper()
            label = variable if is_variable_name else "the variable that --api-key-env names"
            raise PipelineError(f"No API key: set {label}.\n`pipeline generate --starter` needs none.")
        if not (api_key.isascii() and api_key.isprintable()):
            raise PipelineError(f"{variable} contains non-ASCII or control characters. Copy the API key again.")
        return api_key
