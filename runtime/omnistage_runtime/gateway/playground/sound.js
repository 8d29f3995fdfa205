// The speaker and the microphone. Sound is 16-bit mono at the API's rate throughout.

const RATE = 24000;
// Sound starts this late, so that a piece that comes a little behind its time leaves no gap.
const LEAD_SECONDS = 0.1;

/** Plays pieces back to back as they come, until `signal` aborts. */
export class Speaker {
  #context = new AudioContext({ sampleRate: RATE });
  #pieces = [];
  #until = 0;
  #silent;
  #closed;

  constructor(signal) {
    this.#closed = new Promise((resolve) => signal.addEventListener("abort", resolve));
    this.#closed.then(() => this.#context.close());
  }

  play(bytes) {
    if (!bytes.length) return;
    this.#pieces.push(bytes);
    const samples = Float32Array.from(new Int16Array(bytes.buffer), (sample) => sample / 32768);
    const buffer = this.#context.createBuffer(1, samples.length, RATE);
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#context.destination);
    if (this.#until <= this.#context.currentTime) this.#until = this.#context.currentTime + LEAD_SECONDS;
    source.start(this.#until);
    this.#until += buffer.duration;
    this.#silent = new Promise((resolve) => (source.onended = resolve));
  }

  /** Resolves when all that it was given has been heard. */
  finished() {
    return Promise.race([this.#silent, this.#closed]);
  }

  file() {
    return wav(this.#pieces, "speech.wav");
  }
}

/** Starts to record. Returns a function that stops, and gives the file. */
export async function record() {
  if (!navigator.mediaDevices) throw new Error("browsers lend it only to pages on localhost or HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true });
  const recorder = new MediaRecorder(stream);
  const recorded = new Promise((resolve) => (recorder.ondataavailable = (event) => resolve(event.data)));
  recorder.start();
  return async () => {
    recorder.stop();
    for (const track of stream.getTracks()) track.stop();
    // Each browser records in a format of its own, and the API's audio parts are wav or mp3.
    const sound = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(await (await recorded).arrayBuffer());
    const samples = Int16Array.from(sound.getChannelData(0), (each) => Math.max(-1, Math.min(1, each)) * 32767);
    return wav([samples], "recording.wav");
  };
}

function wav(pieces, name) {
  const size = pieces.reduce((sum, piece) => sum + piece.byteLength, 0);
  const words = (...values) => Uint32Array.from(values);
  const format = [words(16), Uint16Array.of(1, 1), words(RATE, RATE * 2), Uint16Array.of(2, 16)];
  const header = ["RIFF", words(36 + size), "WAVEfmt ", ...format, "data", words(size)];
  return new File([...header, ...pieces], name, { type: "audio/wav" });
}
