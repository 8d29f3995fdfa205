// The entry point: it reads the model card, and connects the parts of the page.
//
// A request passes through these modules:
//
//   composer.js                 the form, with attachments.js and microphone.js
//   session.js                  one request at a time
//   modes.js                    the table of modes, each with its controls and its task
//   tasks.js, conversation.js   the tasks, which yield a response's outputs
//   native.js, vllm_omni.js     what differs between the two runtimes
//   api.js                      HTTP and server-sent events
//
// The outputs go to turn.js, which shows them, and to playback.js, which plays their audio.

import * as api from "./api.js";
import { Composer } from "./composer.js";
import { byId, ignoreSecondClicks } from "./dom.js";
import { connect } from "./login.js";
import { offeredModes } from "./modes.js";
import * as native from "./native.js";
import * as notices from "./notices.js";
import { Session } from "./session.js";
import { watchStages } from "./stages.js";
import * as vllmOmni from "./vllm_omni.js";

/** Gives the composer the pipeline's voices. Returns false if the request failed and should be retried. */
async function loadVoices(composer) {
  try {
    const listing = await api.json("v1/audio/voices");
    const names = listing.voices.filter((name) => name !== "default");
    // A model's only built-in voice is its default, but an uploaded one must be chosen.
    if (names.length > 1 || listing.uploaded_voices.length) composer.offerVoices(names);
    return true;
  } catch (error) {
    // The default voice works without the list, and endless retries would prevent scaling to zero.
    return error.status !== 429 && error.status !== 503;
  }
}

async function start() {
  const card = await connect();
  byId("model").textContent = card.id;
  document.title = `${card.id} · Omnistage playground`;

  const runtime = card.runtime === "native" ? native : vllmOmni;
  const pipeline = { model: card.id, tasks: card.tasks, stages: card.stages, runtime };
  const modes = offeredModes(pipeline);
  if (!modes.length) {
    byId("hint").textContent = "The playground has no mode for this pipeline's kind of output. Use its API.";
    return watchStages(card.stages);
  }

  const composer = new Composer(modes, new Session(pipeline));
  let needsVoices = modes.some((mode) => mode.voice);
  // A request for the voices would wake a pipeline that is scaled to zero, so it waits for the stages.
  return watchStages(card.stages, async () => {
    if (needsVoices) needsVoices = !(await loadVoices(composer));
  });
}

ignoreSecondClicks();
start().catch((error) => notices.showError(error.message));
