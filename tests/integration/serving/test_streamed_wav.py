"""The header of a WAV file that is sent before its length is known."""


async def test_a_streamed_wav_says_that_both_of_its_sizes_are_unknown(pipeline):
    """Some players stop at the stated size, so a header that said 0 would play nothing."""
    speak = pipeline.client.audio.speech.create
    wav = (await speak(model="doubles", voice="alloy", input="one two", response_format="wav")).content
    data = wav.index(b"data")
    assert (wav[:4], wav[4:8], wav[data + 4 : data + 8]) == (b"RIFF", b"\xff" * 4, b"\xff" * 4)
