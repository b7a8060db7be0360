"""The shop's tools for frameworks, which generate a tool definition from its signature."""

import json

import shop


def look_up_order(order: str) -> str:
    """Get an order's status and parcel."""
    return json.dumps(shop.look_up_order(order))


def refund(order: str) -> str:
    """Refund an order in full."""
    return json.dumps(shop.refund(order))


def track_parcel(parcel: str) -> str:
    """List a parcel's scans."""
    return json.dumps(shop.track_parcel(parcel))


TOOLS = [look_up_order, refund, track_parcel]
