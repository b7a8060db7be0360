"""Writes the installed genai-prices package's table in the format that its Rust crate reads.

The Python package is released for every price change, whereas the crate is released rarely.
"""

import dataclasses
import datetime
import json
from decimal import Decimal
from pathlib import Path
from typing import Any

from genai_prices.data import providers
from genai_prices.types import ModelPrice, Provider

# Fields that do not affect prices.
UNUSED_FIELDS = {
    "context_window",
    "deprecated",
    "description",
    "extractors",
    "price_comments",
    "pricing_urls",
}


def to_json(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, ModelPrice) or dataclasses.is_dataclass(value):
        # The package appends an underscore to `or` and `and`, which are Python keywords.
        return {
            name.removesuffix("_"): member
            for name, member in vars(value).items()
            if member is not None and name not in UNUSED_FIELDS
        }
    raise TypeError(f"unsupported value type in the price table: {value!r}")


def write_table(name: str, table: list[Provider]) -> None:
    text = json.dumps(table, default=to_json, separators=(",", ":"))
    # One line for each provider and model keeps an update's diff readable.
    Path(__file__).with_name(name).write_text(text.replace('{"id":', '\n{"id":') + "\n")


def main() -> None:
    write_table("table.json", providers)
    write_table(
        "providers.json", [dataclasses.replace(provider, models=[]) for provider in providers]
    )


if __name__ == "__main__":
    main()
