"""The Chat tool loop, with the current date and working directory in its system prompt.

$CHANGE selects one part of the requests to modify.
"""

import datetime
import os

import chat_agent
import openai
import shop

change = os.environ.get("CHANGE")
due_date = "2031-05-07" if change == "date" else "2031-05-06"
today = datetime.datetime.now().astimezone().date()
shop.SYSTEM += (
    f" Today is {today}. Notes are in {os.getcwd()}/notes. Refunds are due by {due_date}."
)

if change == "prompt":
    shop.SYSTEM += " Be kind."
if change == "result":
    shop.ORDERS["A-17"]["status"] = "lost"
if change == "later result":
    shop.track_parcel = lambda parcel: {"scans": []}
if change == "tools":
    shop.TOOLS.pop()

client = openai.OpenAI()
overrides = {"model": {"model": "gpt-5.4-mini"}, "parameter": {"temperature": 0.5}}.get(change, {})
create_completion = client.chat.completions.create
client.chat.completions.create = lambda **request: create_completion(**request | overrides)
chat_agent.run_tool_loop(client, shop.QUESTION)
