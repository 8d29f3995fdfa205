"""Fake transcription and speech engines that have the optional abilities."""

from omnistage_runtime.chunks import Chunk
from tests.doubles import engines
from tests.support.runtime import fake_pipelines


def manifest(name, engine):
    document = fake_pipelines.manifest((name,))
    document["spec"]["topology"]["stages"][0]["engine"] = f"{__name__}.{engine.__name__}"
    return document


class Scribe(engines.Double):
    """Hears each line of the request's `prompt` as a segment of 1.5 s, an hour after the one before."""

    abilities = frozenset({"segments", "translate"})

    async def generate(self, params, inputs):
        scores = {"temperature": 0, "avg_logprob": -0.1, "compression_ratio": 1, "no_speech_prob": 0}
        for number, line in enumerate(params["prompt"].split("|")):
            await self.reach(line)
            times = {"seek": 0, "start": 3600 * number + 0.25, "end": 3600 * number + 1.75}
            segment = {"text": line, "tokens": [1]} | times | scores
            usage = {"prompt_tokens": 4, "completion_tokens": 1}
            yield Chunk(line, meta={"segments": [segment], "language": "german", "usage": usage})


class Choir(engines.Tone):
    """Has voices of its own, one of which has a name that OpenAI uses too."""

    abilities = frozenset({"seed", "language"})
    voice_names = ("tone", "nova", "ada")

    def admit(self, params):
        self.admitted.append(params)
