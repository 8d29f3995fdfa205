// Audio output. Only one source is audible at a time: a response's stream, or one of the page's players.

import * as wav from "./wav.js";

// Playback is delayed by this much, so that a chunk that arrives slightly late causes no gap.
const JITTER_BUFFER_SECONDS = 0.1;

/** Dispatches "change" when `isPlaying` may have changed. */
export const events = new EventTarget();

/** The StreamPlayer or media element that is playing. */
let current;

export function isPlaying() {
  return current !== undefined;
}

export function silence() {
  switchTo(undefined);
}

function switchTo(source) {
  const previous = current;
  current = source;
  if (previous !== source) previous?.pause();
  events.dispatchEvent(new Event("change"));
}

function release(source) {
  if (current === source) silence();
}

// Media events do not bubble, but they can be captured. A player also pauses when it reaches its end.
document.addEventListener("play", (event) => switchTo(event.target), { capture: true });
document.addEventListener("pause", (event) => release(event.target), { capture: true });

/** Plays a response's chunks back to back as they arrive. Once silenced, it stays silent. */
export class StreamPlayer {
  // Created at once, because browsers allow audio to start only in response to a click or a key.
  #context = new AudioContext({ sampleRate: wav.DEFAULT_FORMAT.sampleRate });
  #scheduledUntil = 0;
  #lastChunkPlayed;

  constructor() {
    switchTo(this);
  }

  enqueue(chunk) {
    if (current !== this) return;
    // Resampling each chunk on its own would click at the joins.
    if (!this.#lastChunkPlayed && chunk.sampleRate !== this.#context.sampleRate) {
      this.#context.close();
      this.#context = new AudioContext({ sampleRate: chunk.sampleRate });
    }
    const buffer = wav.toAudioBuffer(chunk);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#context.destination);
    const now = this.#context.currentTime;
    if (this.#scheduledUntil <= now) this.#scheduledUntil = now + JITTER_BUFFER_SECONDS;
    source.start(this.#scheduledUntil);
    this.#scheduledUntil += buffer.duration;
    this.#lastChunkPlayed = new Promise((resolve) => source.addEventListener("ended", resolve));
  }

  /** Call this after the last chunk. What is queued still plays. */
  async end() {
    await this.#lastChunkPlayed;
    release(this);
  }

  /** Called when another source starts playing. Media elements have the same method. */
  pause() {
    this.#context.close();
  }
}
