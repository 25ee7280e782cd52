"""GPU models by name, as quotas and prices give them."""

import re
from functools import lru_cache

from scheduler.model.resources import Size


def is_model(name: str) -> bool:
    return name not in Size._fields


@lru_cache(maxsize=8192)
def key_matches(key: str, model: str) -> bool:
    """By whole words, so that A10 is not A100."""
    return is_model(model) and bool(re.search(rf"(?<![A-Z0-9]){re.escape(key)}(?![A-Z0-9])", model))


def model_name(text: str) -> str:
    """A product label has hyphens where a DRA driver has spaces."""
    return "-".join(text.upper().split())
