// A chat's history, which drops its oldest turns when the model's context is full.

import * as base64 from "./base64.js";

/** The messages of one chat. The Clear button starts a new one. */
export class Conversation {
  #pipeline;
  /** The turns that the model sees. Each is a pair of a user message and an assistant message. */
  #turns = [];

  constructor(pipeline) {
    this.#pipeline = pipeline;
  }

  /** Sends a text, a recording or both, and yields the outputs of the response. */
  async *ask({ text, files: [recording], aloud, voice }, signal) {
    const question = await userMessage(text, recording);
    const answer = { role: "assistant", content: "" };
    try {
      for await (const output of this.#answerWithinContext(question, { aloud, voice }, signal)) {
        answer.content += output.text ?? "";
        yield output;
      }
    } catch (error) {
      // What the user has read before Stop remains part of the conversation.
      if (signal.aborted && answer.content) this.#turns.push([question, answer]);
      throw error;
    }
    this.#turns.push([question, answer]);
    if (recording && this.#pipeline.runtime.transcription) {
      yield* this.#replaceRecording(question, recording, signal);
    }
  }

  /** Retries with a shorter history if the context is full. Turns are removed once the model responds. */
  async *#answerWithinContext(question, options, signal) {
    const { model, runtime } = this.#pipeline;
    let history = this.#turns;
    let hasAnswered = false;
    for (;;) {
      try {
        const messages = [...history.flat(), question];
        for await (const output of runtime.chat({ model, messages, ...options }, signal)) {
          if (output.text && !hasAnswered) {
            hasAnswered = true;
            yield* this.#keepOnly(history);
          }
          yield output;
        }
        return;
      } catch (error) {
        if (hasAnswered || !runtime.isContextOverflow(error)) throw error;
        if (!history.length) throw new Error("This message is too long for the model's context. Shorten it.");
        // Half of the turns are dropped, because dropping the minimum would leave no tokens for the response.
        history = history.slice(Math.ceil(history.length / 2));
      }
    }
  }

  *#keepOnly(history) {
    const dropped = this.#turns.length - history.length;
    if (!dropped) return;
    this.#turns = history;
    const turns = dropped === 1 ? "turn" : `${dropped} turns`;
    yield { note: `The model's context was full, so the oldest ${turns} had to be dropped from it.` };
  }

  /** Replaces the recording with its transcript. Otherwise every later turn would transcribe it again. */
  async *#replaceRecording(question, file, signal) {
    const { model, runtime } = this.#pipeline;
    // After a failure the recording stays in the history, which is only slower.
    const transcription = await runtime.transcription({ model, file }, signal).catch(() => undefined);
    if (!transcription) return;
    question.content[question.content.length - 1] = { type: "text", text: transcription.text };
    yield { transcript: transcription.text };
  }
}

async function userMessage(text, recording) {
  const content = text ? [{ type: "text", text }] : [];
  if (recording) {
    const data = await base64.encode(recording);
    content.push({ type: "input_audio", input_audio: { data, format: "wav" } });
  }
  return { role: "user", content };
}
