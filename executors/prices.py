"""What a model costs and how much it can read: as declared, or else from the data bundled with genai-prices."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from agentruntime.executors.completion import ModelError
from agentruntime.executors.openai_endpoint import Endpoint
from agentruntime.models import HostedModel, Model, OpenAIModel, Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

TWELVE_HOUR_CACHE_FACTOR = 2.5
"""What Pydantic AI says that writing to OpenAI's longest cache costs. genai-prices has no figure for it."""


def lookup(model: Model) -> tuple[Price | None, int | None]:
    """The price and the context window, each `None` if unknown."""
    if (model.price and model.context_window) or not _is_listed(model):
        return model.price, model.context_window
    settings = model.settings if isinstance(model, OpenAIModel | HostedModel) else {}
    caching = " ".join(str(value) for name, value in settings.items() if "cache" in name)
    price, context_window = _published(model.reference, str(settings.get("service_tier")), caching)
    return model.price or price, model.context_window or context_window


def _is_listed(model: Model) -> bool:
    """Another server may use one of a provider's names for any model, at any price."""
    if isinstance(model, HostedModel):
        return not model.base_url
    if not isinstance(model, OpenAIModel):
        return not model.reference.startswith("function:")
    try:
        return Endpoint(model).is_openai
    except ModelError:
        return False


@lru_cache(maxsize=1024)
def _published(reference: str, service_tier: str, caching: str) -> tuple[Price | None, int | None]:
    from genai_prices.data_snapshot import get_snapshot

    provider, _, name = reference.partition(":")
    try:
        _, info = get_snapshot().find_provider_model(name.strip(), None, provider, None)
    except LookupError:
        return None, None
    prices = _possible_prices(info, service_tier)
    # Writing to a prompt cache can cost more than plain input, and is counted as input.
    input_keys = ["input_mtok", "cache_write_mtok"] + ["cache_write_1h_mtok"] * bool(re.search(r"\dh\b", caching))
    input_price, output_price = _highest(prices, *input_keys), _highest(prices, "output_mtok")
    if input_price is None or output_price is None:
        return None, info.context_window
    if "12h" in caching:
        input_price = max(input_price, TWELVE_HOUR_CACHE_FACTOR * (_highest(prices, "input_mtok") or 0))
    return Price(input_price, output_price), info.context_window


def _possible_prices(info: "ModelInfo", service_tier: str) -> list["ModelPrice"]:
    """Every price that may apply from now on. One that a later start date has replaced never will."""
    from genai_prices.types import StartDateConstraint

    prices: list[ModelPrice] = []
    if isinstance(info.prices, list):
        now = datetime.now(UTC)
        for entry in info.prices:
            if isinstance(entry.constraint, StartDateConstraint) and entry.constraint.active(now):
                prices.clear()
            prices.append(entry.prices)
    else:
        prices.append(info.prices)
    return prices + [each.prices for each in info.price_variants or () if each.when.get("service_tier") == service_tier]


def _highest(prices: list["ModelPrice"], *keys: str) -> float | None:
    """Budgets are hard limits, so a price that depends on the hour or the prompt's size counts at its highest."""
    from genai_prices.types import TieredPrices

    amounts = []
    for value in (vars(price).get(key) for price in prices for key in keys):
        if isinstance(value, TieredPrices):
            amounts += [value.base, *(tier.price for tier in value.tiers)]
        elif value is not None:
            amounts.append(value)
    return float(max(amounts)) if amounts else None
