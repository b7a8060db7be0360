"""The Chat tool loop, with a `track_parcel` that calls the HTTP API of upstream `parcels`."""

import json
import os
from urllib.request import urlopen

import chat_agent
import openai
import shop


def track_parcel(parcel):
    with urlopen(f"{os.environ['BLACKREEL_PROXY']}/parcels/scans?id={parcel}") as response:
        return json.load(response)


shop.track_parcel = track_parcel
chat_agent.run_tool_loop(openai.OpenAI(), shop.QUESTION)
