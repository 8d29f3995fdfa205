// Converts audio between chunks, WAV files and AudioBuffers.
//
// A chunk of audio is `{ sampleRate, channels, pcm }`, where `pcm` is a Uint8Array of interleaved
// 16-bit little-endian samples.

/** The format of the native gateway's PCM, and of recordings. */
export const DEFAULT_FORMAT = { sampleRate: 24000, channels: 1 };

const SAMPLE_BYTES = 2;
const RIFF_HEADER_BYTES = 12;
const SECTION_HEADER_BYTES = 8;

/** Returns the audio in a WAV file, or in the start of a streamed one, whose header has no real length. */
export function decode(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let format;
  let offset = RIFF_HEADER_BYTES;
  while (offset + SECTION_HEADER_BYTES <= bytes.length) {
    const id = String.fromCharCode(...bytes.subarray(offset, offset + 4));
    const size = view.getUint32(offset + 4, true);
    const start = offset + SECTION_HEADER_BYTES;
    if (id === "fmt " && view.getUint16(start + 14, true) === 8 * SAMPLE_BYTES) {
      format = { channels: view.getUint16(start + 2, true), sampleRate: view.getUint32(start + 4, true) };
    }
    if (id === "data" && format) return { ...format, pcm: bytes.slice(start, start + size) };
    offset = start + size + (size % 2);
  }
  throw new Error("The response's audio is not 16-bit WAV.");
}

/** Returns one WAV file of chunks that share a format. */
export function encode(chunks) {
  const { sampleRate, channels } = chunks[0];
  const data = new Blob(chunks.map((chunk) => chunk.pcm));
  const frameBytes = channels * SAMPLE_BYTES;
  const integerPcm = 1;
  const format = new Blob([
    Uint16Array.of(integerPcm, channels),
    Uint32Array.of(sampleRate, sampleRate * frameBytes),
    Uint16Array.of(frameBytes, 8 * SAMPLE_BYTES),
  ]);
  const body = new Blob(["WAVE", section("fmt ", format), section("data", data)]);
  return new Blob([section("RIFF", body)], { type: "audio/wav" });
}

function section(id, content) {
  return new Blob([id, Uint32Array.of(content.size), content]);
}

export function toAudioBuffer({ sampleRate, channels, pcm }) {
  const samples = new Int16Array(pcm.buffer, pcm.byteOffset, pcm.length / SAMPLE_BYTES);
  const buffer = new AudioBuffer({
    sampleRate,
    numberOfChannels: channels,
    length: samples.length / channels,
  });
  for (let channel = 0; channel < channels; channel++) {
    const target = buffer.getChannelData(channel);
    for (let frame = 0; frame < target.length; frame++)
      target[frame] = samples[frame * channels + channel] / 32768;
  }
  return buffer;
}

/** Returns the first channel of an AudioBuffer as a chunk. */
export function fromAudioBuffer(buffer) {
  const samples = Int16Array.from(
    buffer.getChannelData(0),
    (sample) => Math.max(-1, Math.min(1, sample)) * 32767,
  );
  return { sampleRate: buffer.sampleRate, channels: 1, pcm: new Uint8Array(samples.buffer) };
}
