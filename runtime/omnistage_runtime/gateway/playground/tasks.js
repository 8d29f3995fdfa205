// The tasks. Each takes a session, a request and an AbortSignal, and yields the outputs of the response.
//
// An output is an object with any of these keys:
//
//   text         more of the response's text
//   audio        more of its audio, as wav.js defines that
//   file         a whole image or video, as a Blob
//   progress     how much is done, from 0 to 1
//   stages       the stage metrics, in the native gateway's format
//   truncated    true if the text ended at its limit of tokens
//   note         a remark for the user
//   transcript   the transcript of the request's recording

import * as api from "./api.js";
import { sleep } from "./dom.js";

const POLL_MILLISECONDS = 500;

export function chat({ conversation }, request, signal) {
  return conversation.ask(request, signal);
}

export function speak({ pipeline }, { text, voice, instructions }, signal) {
  return pipeline.runtime.speech({ model: pipeline.model, input: text, voice, instructions }, signal);
}

export async function* transcribe({ pipeline }, { files: [file] }, signal) {
  const { text, stages } = await pipeline.runtime.transcription({ model: pipeline.model, file }, signal);
  yield text ? { text, stages } : { note: "No words were heard.", stages };
}

export function generateImage({ pipeline }, { text, files, size, seed }, signal) {
  const fields = {
    model: pipeline.model,
    prompt: text,
    size,
    seed: seed && Number(seed),
    return_stage_metrics: true,
  };
  return pipeline.runtime.image(fields, files, signal, pipeline.stages);
}

export async function* generateVideo({ pipeline }, request, signal) {
  const body = api.form({
    model: pipeline.model,
    prompt: request.text,
    input_references: request.files,
    size: request.size,
    aspect_ratio: request.aspectRatio,
    seconds: request.seconds,
    seed: request.seed,
    return_stage_metrics: true,
  });
  // This call is not aborted, because a job whose id never arrived could not be deleted.
  let job = await api.json("v1/videos", { body });
  const path = `v1/videos/${encodeURIComponent(job.id)}`;

  // A job outlives its request. The signal aborts on Stop, on leaving the page, and when the task ends.
  const deleteJob = () => api.send(path, { method: "DELETE", keepalive: true }).catch(() => {});
  if (signal.aborted) deleteJob();
  else signal.addEventListener("abort", deleteJob);

  while (job.status === "queued" || job.status === "in_progress") {
    if (job.progress) yield { progress: job.progress / 100 };
    await sleep(POLL_MILLISECONDS);
    job = await api.json(path, { signal });
  }
  if (job.error) throw new api.ApiError(job);
  const file = await api.blob(`${path}/content`, { signal });
  yield { file, stages: pipeline.runtime.stageMetrics(job) };
}
