"""What GPU time costs, in whatever currency the settings are in."""

from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from scheduler.model.gpu_models import key_matches, model_name
from scheduler.model.text import listed
from scheduler.model.utilisation import Utilisation

_ANY_MODEL = "GPU"


def _by_model(prices: dict[str, float]) -> dict[str, float]:
    named = {model_name(key): price for key, price in prices.items()}
    if len(named) < len(prices) or "" in named:
        raise ValueError("give each GPU model once, by name")
    return named


Prices = Annotated[dict[str, Annotated[float, Field(ge=0, le=1e12)]], AfterValidator(_by_model)]


class Cost(NamedTuple):
    whole: float
    idle: float
    """Part of the whole."""


def price_of(model: str, prices: Mapping[str, float]) -> float | None:
    """The longest name that the model has counts, so H100-NVL can differ from H100."""
    return prices.get(max((key for key in prices if key_matches(key, model)), key=len, default=_ANY_MODEL))


def cost_of(seconds: Iterable[tuple[str, Utilisation]], prices: Mapping[str, float]) -> Cost | None:
    """Of each model's GPU-seconds. None where none of them has a price."""
    priced = [(price / 3600, used) for model, used in seconds if (price := price_of(model, prices)) is not None]
    if not priced:
        return None
    return Cost(sum(rate * used.allocated for rate, used in priced), sum(rate * used.idle for rate, used in priced))


def about_unpriced(models: Iterable[str], prices: Mapping[str, float]) -> list[str]:
    unpriced = {model for model in set(models) if prices and price_of(model, prices) is None}
    return [f"costs leave out {listed(unpriced)}; add to the setting prices"] if unpriced else []
