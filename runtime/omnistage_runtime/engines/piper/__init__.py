"""The engines `piper_acoustic` and `piper_code2wav`, each of which runs one part of a Piper voice.

Modules, from the top layer down:

- `acoustic`: the engine that turns text into latent frames.
- `vocoder`: the engine that turns latent frames into audio.
- `split_model`: loads a voice, and splits its ONNX graph into those two parts.
- `pacing`: shares the acoustic model's thread between requests, by playback deadline.
- `phonemize`: turns a sentence into phonemes with espeak-ng.
- `math_symbols`: makes espeak-ng speak the mathematical symbols that it would skip.
"""
