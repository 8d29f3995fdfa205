// The request and response formats of the native runtime. vllm_omni.js has the same functions.

import * as api from "./api.js";
import * as base64 from "./base64.js";
import { DEFAULT_FORMAT } from "./wav.js";

/** Returns which optional controls are shown, given the model card's tasks. */
export function features(tasks) {
  return { audioInChat: tasks.includes("transcription"), imageEdits: tasks.includes("edit") };
}

export function isContextOverflow(error) {
  return error.code === "context_length_exceeded";
}

export function stageMetrics(response) {
  return response.stage_metrics;
}

function decodeAudio(data) {
  return data ? { ...DEFAULT_FORMAT, pcm: base64.decode(data) } : undefined;
}

export async function* chat({ model, messages, aloud, voice = "default" }, signal) {
  const body = { model, messages, return_stage_metrics: true };
  if (aloud) {
    body.modalities = ["text", "audio"];
    body.audio = { voice, format: "pcm16" };
  }
  for await (const event of api.chatEvents(body, signal)) {
    const [choice] = event.choices;
    yield {
      text: choice?.delta?.content,
      audio: decodeAudio(choice?.delta?.audio?.data),
      truncated: choice?.finish_reason === "length",
      stages: stageMetrics(event),
    };
  }
}

export async function* speech(fields, signal) {
  const body = { ...fields, response_format: "pcm", return_stage_metrics: true };
  for await (const event of api.speechEvents(body, signal)) {
    yield { audio: decodeAudio(event.audio), stages: stageMetrics(event) };
  }
}

export async function transcription(fields, signal) {
  const body = api.form({ ...fields, return_stage_metrics: true });
  const response = await api.json("v1/audio/transcriptions", { body, signal });
  return { text: response.text, stages: stageMetrics(response) };
}

export async function* image(fields, images, signal) {
  const { path, body } = api.imageRequest({ ...fields, stream: true }, images);
  const hasImage = (event) => event.b64_json;
  for await (const event of api.events(path, { body, signal }, hasImage)) {
    if (hasImage(event)) {
      yield {
        text: event.revised_prompt,
        file: base64.decodePng(event.b64_json),
        stages: stageMetrics(event),
      };
    } else {
      yield { progress: event.progress };
    }
  }
}
