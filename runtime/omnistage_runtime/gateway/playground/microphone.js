// Records audio from the microphone.

import * as wav from "./wav.js";

const CAUSES = {
  NotAllowedError: "The browser did not allow this page to use the microphone.",
  NotFoundError: "The browser found no microphone.",
};

/** One recording, which starts as soon as the browser grants the microphone. */
export class Recording {
  #recorder;
  #recorded;
  /** Rejects if the microphone cannot be used. */
  started = this.#start();

  async #start() {
    if (!navigator.mediaDevices) {
      throw new Error("Browsers allow the microphone only on pages at localhost or with HTTPS.");
    }
    const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
      throw new Error(CAUSES[error.name] ?? `The microphone cannot be used: ${error.message}`);
    });
    this.#recorder = new MediaRecorder(stream);
    this.#recorded = new Promise((resolve) => {
      this.#recorder.ondataavailable = (event) => resolve(event.data);
    });
    this.#recorder.start();
  }

  /** Releases the microphone. */
  async stop() {
    await this.started.catch(() => {});
    if (!this.#recorder) return;
    this.#recorder.stop();
    for (const track of this.#recorder.stream.getTracks()) track.stop();
  }

  /** Stops, and returns a WAV file. Browsers record in various formats, which chat does not accept. */
  async finish() {
    await this.started;
    await this.stop();
    const recorded = await this.#recorded;
    const decoder = new OfflineAudioContext(1, 1, wav.DEFAULT_FORMAT.sampleRate);
    const buffer = await decoder.decodeAudioData(await recorded.arrayBuffer()).catch(() => {
      throw new Error("The recording is empty. Speak, and then send it.");
    });
    const file = wav.encode([wav.fromAudioBuffer(buffer)]);
    return new File([file], "recording.wav", { type: file.type });
  }
}
