"""Shared by the test agents: shop tools, prompts, and output without ids or timestamps."""

import json
import sys

SYSTEM = "You are the support agent of a small shop. Use the tools, and answer briefly."
QUESTION = "Where is order A-17, and can you refund order B-99?"
STREAM = "--stream" in sys.argv

ORDERS = {"A-17": {"status": "shipped", "parcel": "P-4711", "items": ["Café crème mug ☕"]}}


def look_up_order(order):
    return ORDERS[order]


def refund(order):
    raise LookupError(f"there is no order {order}")


def track_parcel(parcel):
    return {"parcel": parcel, "scans": [f"Depot {number}: sorted" for number in range(1, 31)]}


def define_tool(function, description, parameter):
    schema = {
        "type": "object",
        "properties": {parameter: {"type": "string"}},
        "required": [parameter],
    }
    return {"name": function.__name__, "description": description, "parameters": schema}


TOOLS = [
    define_tool(look_up_order, "Get an order's status and parcel.", "order"),
    define_tool(refund, "Refund an order in full.", "order"),
    define_tool(track_parcel, "List a parcel's scans.", "parcel"),
]


def call_tool(name, arguments):
    """Calls the tool `name`. Returns its result as text, and whether it failed."""
    try:
        result, is_error = json.dumps(globals()[name](**arguments)), False
    except LookupError as error:
        result, is_error = f"Error: {error}", True
    print(f"call: {name} {json.dumps(arguments)} -> {result}")
    return result, is_error


def print_reply(text, input_tokens, output_tokens, stop_reason):
    print(f"reply: {text!r} ({input_tokens} in, {output_tokens} out, {stop_reason})")
