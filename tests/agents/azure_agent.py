"""The Chat tool loop on Azure OpenAI."""

import chat_agent
import openai
import shop

chat_agent.run_tool_loop(openai.AzureOpenAI(api_version="2024-10-21"), shop.QUESTION)
