"""A chat engine with no model, whose context fills up as a real one's does."""

from omnistage_runtime.errors import RequestError
from tests.doubles import engines

CONTEXT_WORDS = 20


class LimitedEcho(engines.Echo):
    """Echo, which rejects messages of more than `CONTEXT_WORDS` words in all. It keeps the last `prompt`."""

    def admit(self, params):
        texts = ["".join(message["content"]) for message in params["messages"]]
        if len(" ".join(texts).split()) > CONTEXT_WORDS:
            message = f"This model's maximum context length is {CONTEXT_WORDS} tokens."
            raise RequestError(message, param="messages", code="context_length_exceeded")
        super().admit(params)
        self.prompt = texts
