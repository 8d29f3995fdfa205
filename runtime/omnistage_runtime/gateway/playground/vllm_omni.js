// The request and response formats of vLLM-Omni. native.js has the same functions, and also `transcription`.

import * as api from "./api.js";
import * as base64 from "./base64.js";
import * as wav from "./wav.js";

// vLLM-Omni gives these errors no code, and not always the same status. The last is its limit on recordings.
const CONTEXT_OVERFLOW = /maximum context length|maximum model length|may be provided in one prompt/;

/** Returns which optional controls are shown. A cell's model card lists only the model's output types. */
export function features(tasks) {
  return {
    audioInChat: tasks.includes("spoken-chat"),
    imageEdits: true,
    speechInstructions: true,
    aspectRatio: true,
  };
}

export function isContextOverflow(error) {
  return CONTEXT_OVERFLOW.test(error.message);
}

/** Returns the stage metrics in the native format. vLLM-Omni does not report when a stage's input arrived. */
export function stageMetrics(response) {
  const stages = response.metrics?.stage_metrics;
  if (!stages) return undefined;
  return Object.values(stages).map((stage) => ({
    stage: stage.stage_name ?? `stage-${stage.stage_id}`,
    first_output_seconds: stage.serving_time_to_first_output_ms / 1000 || null,
    seconds: stage.stage_gen_time_ms / 1000,
    output_tokens: stage.num_tokens_out || null,
  }));
}

export async function* chat({ model, messages, aloud, voice }, signal) {
  // Only the event with the usage has the metrics of every stage.
  const body = { model, messages, return_stage_metrics: true, stream_options: { include_usage: true } };
  body.modalities = aloud ? ["text", "audio"] : ["text"];
  if (aloud) {
    body.audio = { format: "wav" };
    body.voice = voice;
  }
  for await (const event of api.chatEvents(body, signal)) {
    const content = event.choices[0]?.delta?.content;
    // A choice's finish reason is that of whichever stage ended last.
    const stages = Object.values(event.metrics?.stage_metrics ?? {});
    const textStage = stages.find((stage) => stage.final_output_type === "text");
    const output = { truncated: textStage?.finish_reason === "length", stages: stageMetrics(event) };
    // The content of an audio event is a whole WAV file.
    if (event.modality === "audio") output.audio = content ? wav.decode(base64.decode(content)) : undefined;
    else output.text = content;
    yield output;
  }
}

export async function* speech(fields, signal) {
  // The stream is PCM after one WAV header, which is the only place that has the model's sample rate.
  let format;
  for await (const event of api.speechEvents({ ...fields, response_format: "wav" }, signal)) {
    if (!event.audio) continue;
    const bytes = base64.decode(event.audio);
    const audio = format ? { ...format, pcm: bytes } : wav.decode(bytes);
    format = { sampleRate: audio.sampleRate, channels: audio.channels };
    yield { audio };
  }
}

export async function* image(fields, images, signal, stages) {
  // HunyuanImage-3 needs `bot_task`, or it has no prompt template and cannot edit. Other models must not get
  // it, or they would use that template too. No other image pipeline has a stage that is named AR.
  const isHunyuanImage3 = stages.some((stage) => stage.stage === "AR");
  const botTask = isHunyuanImage3 ? "think" : undefined;
  const { path, body } = api.imageRequest({ ...fields, bot_task: botTask }, images);
  const response = await api.json(path, { body, signal });
  for (const { b64_json: data } of response.data) yield { file: base64.decodePng(data) };
  yield { stages: stageMetrics(response) };
}
