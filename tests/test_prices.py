"""Prices and context windows. The bundled figures change with genai-prices, so they are compared with its own sums."""

from dataclasses import dataclass

import pytest
from genai_prices import Usage, calc_price

from agentruntime.executors.prices import lookup
from agentruntime.models import FunctionModel, Model, OpenAIModel, Price


@dataclass(frozen=True, eq=False)
class Named(Model):
    name: str

    @property
    def reference(self):
        return self.name


@pytest.fixture(autouse=True)
def no_base_url(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


@pytest.mark.parametrize("tokens", [1000, 900_000])
@pytest.mark.parametrize("reference", ["openai:gpt-4o", "openai:gpt-5.4", "anthropic:claude-sonnet-4-5"])
def test_a_price_covers_every_tier(reference, tokens):
    provider, name = reference.split(":")
    price, context_window = lookup(Named(reference))
    billed = calc_price(Usage(input_tokens=tokens, output_tokens=tokens), name, provider_id=provider)
    assert round((price.input + price.output) * tokens / 1e6, 9) >= float(billed.total_price) > 0
    assert context_window == billed.model.context_window


def test_what_a_model_declares_wins():
    price, context_window = lookup(OpenAIModel("gpt-4o"))
    assert lookup(OpenAIModel("gpt-4o", price=Price(0, 0))) == (Price(0, 0), context_window)
    assert lookup(OpenAIModel("gpt-4o", context_window=9)) == (price, 9)
    assert lookup(OpenAIModel("gpt-4o", settings={"service_tier": "priority"}))[0].output > price.output


def test_unknown_models_and_other_servers_have_no_price(monkeypatch):
    assert lookup(OpenAIModel("no-such-model")) == lookup(FunctionModel(str)) == (None, None)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
    assert lookup(OpenAIModel("gpt-4o")) == (None, None)
