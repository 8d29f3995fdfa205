"""Code2Wav: streaming decoding of a codec's frames into audio, in batched windows.

One decoder serves every codec. A codec supplies only the forward pass. The terms used here:

* A *frame* is one time step of codes. An *utterance* is a run of frames that is decoded as one signal.
* A *chunk* is the frames whose audio is sent together. A *window* is a chunk with context on both sides.
* An *underrun* happens when a client has played all of its audio before the next chunk is ready.
* A stream's *slack* is the time until its underrun: the audio that its client has left to play.
* A *mark* (`chunks.Mark`) is a position in a stream, from which another replica can resume the stream.

Modules, from the top layer down:

- `engine`: the stage's engine, with its settings, warm-up and admission control.
- `decoder`: reads the requests' input, and runs the scheduler's batches on a thread.
- `scheduler`: chooses the next batch, earliest deadline first.
- `start_delay`: predicts how long a new stream must wait so that no playing stream has an underrun.
- `metrics`: batch sizes, playback slack and underruns.
- `streams`: one request's frames, output and playback deadline.
- `resumption`: the marks from which another replica can resume a stream.
- `forward_pass`: calls the codec, and assigns a failure to the rows that caused it.
- `fragments`: validates input chunks, and splits them by utterance.
- `shapes`: the fixed batch shapes for graph capture.
- `windows`: the chunk and context sizes, and one window.
- `utterances`: the buffered frames of one utterance.
- `receptive_field`: computes the context that a convolutional codec needs.
- `codec`: the interface that a codec implements.
"""

from omnistage_runtime.engines.code2wav.codec import Codec, Excerpt, Layout, Shape
from omnistage_runtime.engines.code2wav.engine import Arguments, Code2Wav

__all__ = ["Arguments", "Code2Wav", "Codec", "Excerpt", "Layout", "Shape"]
