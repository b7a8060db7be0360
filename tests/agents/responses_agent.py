"""A tool loop on Responses. With --stream, it uses the SDK's stream helper. With --chain, it
sends `previous_response_id` instead of the history."""

import json
import sys

import openai
import shop


def send_request(client, items, previous_response_id):
    request = {
        "model": "gpt-5.4",
        "instructions": shop.SYSTEM,
        "tools": [{"type": "function", **tool} for tool in shop.TOOLS],
        "input": items,
        "previous_response_id": previous_response_id,
    }
    if not shop.STREAM:
        return client.responses.create(**request)
    with client.responses.stream(**request) as stream:
        *_, last_event = stream
        return last_event.response


def run_tool_loop(client, question):
    items, previous_response_id = [{"role": "user", "content": question}], openai.omit
    while True:
        reply = send_request(client, items, previous_response_id)
        if reply.error:
            sys.exit(reply.error.message)
        usage = reply.usage
        shop.print_reply(reply.output_text, usage.input_tokens, usage.output_tokens, reply.status)
        calls = [item for item in reply.output if item.type == "function_call"]
        if reply.status != "completed" or not calls:
            return
        if "--chain" in sys.argv:
            items, previous_response_id = [], reply.id
        else:
            items += reply.output
        for call in calls:
            result, _ = shop.call_tool(call.name, json.loads(call.arguments))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )


if __name__ == "__main__":
    run_tool_loop(openai.OpenAI(), shop.QUESTION)
