"""The processors for Orpheus, a Llama that generates SNAC codes. They build its prompts, and read its tokens.

Its vocabulary ends with `<custom_token_N>`. The first ten are markers. Then comes a whole codebook for each
position in a frame, so a token gives both a code and its position.

Speech that is truncated or malformed fails its request. Skipping the bad part would lose words unnoticed.
"""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import contract, english, spoken
from omnistage_runtime.prompts import ArPrompt

_START_SPEECH, _END_SPEECH, _START_HUMAN, _END_HUMAN, _START_AI = (f"<custom_token_{n}>" for n in range(1, 6))
_END_TEXT = "<|eot_id|>"
_MARKERS = 10
# The voices of the published English model. Any other may speak another language.
_ENGLISH_VOICES = ("tara", "leah", "jess", "leo", "dan", "mia", "zac", "zoe")
# The tokenizer would turn a marker or a code in the user's text into the special token. To prevent that, the
# text is split after the `<`, and each part is tokenized alone.
_INSIDE_MARKER = re.compile(r"(?<=<)(?=\||custom_token_)")


@contract.repeatable
@contract.prompt
async def prompt(context: contract.Context, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[ArPrompt, None]:
    """Yield a prompt for each sentence.

    One second of speech is 82 tokens, so the model's context has space for the speech of only a short text.
    """
    voice = context.params.get("voice") or next(iter(context.own.config.get("voices", [])), None)
    before = [context.token_id(_START_HUMAN), context.own.integer("bos_token_id")]
    after = [context.token_id(token) for token in (_END_TEXT, _END_HUMAN, _START_AI, _START_SPEECH)]
    sampling = {"stop_token_ids": [context.token_id(_END_SPEECH)]}
    async for sentence in spoken.split(chunk.text async for chunk in inputs):
        text = english.normalize(sentence) if voice in _ENGLISH_VOICES else sentence
        parts = _INSIDE_MARKER.split(f"{voice}: {text}" if voice else text)
        words = []
        for part in parts:
            words += context.tokenizer.encode(part, add_special_tokens=False)
        yield ArPrompt(token_ids=[*before, *words, *after], sampling=sampling)


@contract.repeatable
@contract.chunks
async def chunks(context: contract.Context, outputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
    """Yield each frame as soon as it is complete. Code2Wav groups the frames into windows."""
    framer = _Framer(context)
    async for output in outputs:
        frames = framer.add(output)
        if len(frames) or not framer.in_utterance:
            yield Chunk(tensors={"codes": frames}, meta={"continues": framer.in_utterance})
    framer.finish()


@contract.repeatable
@contract.payload
def payload(context: contract.Context, outputs: Sequence[Chunk]) -> Chunk:
    """Return the frames of all sentences in one chunk."""
    framer = _Framer(context)
    frames = [np.empty((0, framer.width), np.int32), *map(framer.add, outputs)]
    framer.finish()
    return Chunk(tensors={"codes": np.concatenate(frames)}, meta={"utterances": framer.utterances})


class _Framer:
    """Groups the generated tokens into frames, one utterance after another, whatever the chunk boundaries."""

    def __init__(self, context: contract.Context) -> None:
        strides = context.target.config["vq_strides"]
        self.width = sum(max(strides) // stride for stride in strides)
        self.utterances: list[int] = []
        """The number of frames in each utterance that has ended."""
        self.in_utterance = False
        self._codebook_size = context.target.integer("codebook_size")
        self._first_code_token = context.token_id(f"<custom_token_{_MARKERS}>")
        self._unframed_codes: list[int] = []
        self._frame_count = 0

    def add(self, output: Chunk) -> NDArray[np.int32]:
        """Return the frames that this output completes."""
        tokens = output.meta["token_ids"]
        finish_reason = output.meta.get("finish_reason")
        # The last token of a generation that has stopped is the stop token, and not a code.
        for token in tokens[:-1] if finish_reason == "stop" else tokens:
            self._unframed_codes.append(self._code(token, len(self._unframed_codes) % self.width))
        whole = len(self._unframed_codes) - len(self._unframed_codes) % self.width
        frames = np.array(self._unframed_codes[:whole], np.int32).reshape(-1, self.width)
        del self._unframed_codes[:whole]
        self._frame_count += len(frames)
        self.in_utterance = finish_reason is None
        if finish_reason:
            self._end(finish_reason)
        return frames

    def finish(self) -> None:
        if self.in_utterance:
            raise self._failure("was broken off")

    def _code(self, token: int, place: int) -> int:
        code = token - self._first_code_token - place * self._codebook_size
        if not 0 <= code < self._codebook_size:
            raise self._failure(f"has the token {token}, which is no code for place {place} of a frame")
        return code

    def _end(self, reason: str) -> None:
        if reason == "length":
            raise self._failure("was cut off by the stage's max_tokens or max_model_len")
        if reason != "stop":
            raise self._failure(f"ended with {reason!r}")
        if self._unframed_codes:
            raise self._failure("ends inside a frame")
        if not self._frame_count:
            raise self._failure("is empty")
        self.utterances.append(self._frame_count)
        self._frame_count = 0

    def _failure(self, fault: str) -> RequestError:
        message = f"The model's speech for sentence {len(self.utterances) + 1} {fault}."
        return RequestError(message, 500, code="speech_malformed")
