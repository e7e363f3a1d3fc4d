"""What genai-prices knows of a model. It is slow to import, so only a thread imports this module."""

from dataclasses import dataclass

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, Provider

from ..domain.messages import Usage
from .endpoints import Endpoint


@dataclass(frozen=True)
class Listing:
    provider: Provider
    model: ModelInfo

    def cost(self, usage: Usage) -> float | None:
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        try:
            counts = genai_prices.Usage(**usage.model_dump(exclude_none=True))
            return float(self.model.calc_price(counts, self.provider).total_price)
        except ValueError:  # The server's figures contradict each other.
            return None


def find(endpoint: Endpoint) -> Listing | None:
    """By the server's URL, else the provider's name, else the model's name alone, as behind a gateway."""
    if endpoint.row.priced:
        for provider, url in ((None, endpoint.address), (endpoint.config.provider, None), (None, None)):
            try:
                return Listing(*get_snapshot().find_provider_model(endpoint.config.id, None, provider, url))
            except LookupError:
                continue
    return None
