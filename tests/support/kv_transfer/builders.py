"""A prompt builder for the tests of disaggregated prefill."""

from omnistage_runtime import processors, prompts
from omnistage_runtime.processors import transcripts


@processors.prompt
async def briefly(context, inputs):
    messages = await transcripts.fill(context.params["messages"], inputs)
    yield prompts.ArPrompt(messages=messages, sampling={"max_tokens": 12})
