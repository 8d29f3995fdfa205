// The HTTP client. URLs are relative, so that the page also works behind a path prefix.

let authorization = {};

/** Sends this API key with every later request. It is kept only in memory. */
export function useKey(key) {
  authorization = { Authorization: `Bearer ${key}` };
}

/** An error that the server reported, in a response's body or in an event. */
export class ApiError extends Error {
  constructor(body, status) {
    // vLLM-Omni's image and video routes report some errors in FastAPI's format.
    const candidates = [body.error?.message, body.error, body.detail];
    const message = candidates.find((candidate) => typeof candidate === "string");
    super(message ?? `The request failed with status ${status}.`);
    this.status = status;
    this.code = body.error?.code;
  }
}

/** Returns the response, whatever its status. A `body` that is not a FormData is sent as JSON. */
export async function send(path, { body, ...options } = {}) {
  const init = { method: body ? "POST" : "GET", headers: { ...authorization }, body, ...options };
  if (body && !(body instanceof FormData)) {
    init.headers["Content-Type"] = "application/json";
    init.body = JSON.stringify(body);
  }
  try {
    return await fetch(path, init);
  } catch {
    throw new Error("The gateway cannot be reached.");
  }
}

/** Returns a successful response, or throws an ApiError. */
async function request(path, options) {
  const response = await send(path, options);
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new ApiError(body, response.status);
}

function throwIncomplete() {
  throw new Error("The connection broke before the answer was complete.");
}

export async function json(path, options) {
  const response = await request(path, options);
  return response.json().catch(throwIncomplete);
}

export async function blob(path, options) {
  const response = await request(path, options);
  return response.blob().catch(throwIncomplete);
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(throwIncomplete);
    if (done) return;
    const parts = value.split("\n");
    parts[0] = unfinished + parts[0];
    unfinished = parts.pop();
    yield* parts;
  }
}

/** Yields a stream's server-sent events. Throws if it ends without an event for which `isFinal` is true. */
export async function* events(path, options, isFinal) {
  const response = await request(path, options);
  let complete = false;
  for await (const line of lines(response)) {
    if (line.startsWith(": progress ")) yield { progress: Number(line.slice(": progress ".length)) };
    if (!line.startsWith("data: {")) continue;
    const event = JSON.parse(line.slice("data: ".length));
    if (event.error) throw new ApiError(event, response.status);
    if (isFinal(event)) complete = true;
    yield event;
  }
  if (!complete) throwIncomplete();
}

export function chatEvents(body, signal) {
  const isFinal = (event) => event.choices[0]?.finish_reason;
  return events("v1/chat/completions", { body: { ...body, stream: true }, signal }, isFinal);
}

export function speechEvents(body, signal) {
  const isFinal = (event) => event.type === "speech.audio.done";
  return events("v1/audio/speech", { body: { ...body, stream_format: "sse" }, signal }, isFinal);
}

/** Returns the path and the body that generate an image, or that edit `images` if there are any. */
export function imageRequest(fields, images) {
  if (images.length) return { path: "v1/images/edits", body: form({ ...fields, image: images }) };
  return { path: "v1/images/generations", body: fields };
}

/** Returns a multipart form. An array becomes a repeated field, and an undefined value is left out. */
export function form(fields) {
  const data = new FormData();
  for (const [name, values] of Object.entries(fields)) {
    for (const value of [values ?? []].flat()) data.append(name, value);
  }
  return data;
}
