// The form: which controls a mode has, and one request at a time.

import * as api from "./api.js";
import * as modes from "./modes.js";
import * as sound from "./sound.js";
import { Turn, element } from "./turn.js";

const $ = (id) => document.getElementById(id);
const OPTIONAL = ["text", "record", "files", "aloud", "size", "seconds", "seed"];

let model, mode, running, finishRecording;

function render() {
  for (const id of OPTIONAL) {
    const control = $(id);
    control.disabled = (control.closest("label") ?? control).hidden = !mode[id];
  }
  const names = [...$("files").files].map((file) => file.name);
  $("chosen").textContent = names.join(", ") || mode.files?.label;
  $("files").accept = mode.files?.accept;
  $("files").multiple = mode.files?.multiple;
  $("text").placeholder = $("text").ariaLabel = mode.text;
  $("hint").textContent = mode.hint;
  $("record").textContent = finishRecording ? "Send recording" : "Record";
  $("record").classList.toggle("recording", Boolean(finishRecording));
  const busy = Boolean(running || finishRecording);
  $("modes").disabled = $("clear").disabled = $("send").hidden = busy;
  $("record").disabled = Boolean(running);
  $("stop").hidden = !busy;
}

function complain(message) {
  $("problem").textContent = message;
  $("problem").hidden = !message;
}

/** Resolves once the gateway has accepted a key, or has asked for none, to the model's card. */
async function admitted() {
  for (;;) {
    try {
      const [card] = (await api.json("v1/models")).data;
      $("login").hidden = true;
      complain("");
      return card;
    } catch (error) {
      if (error.status !== 401) throw error;
      complain(error.code === "missing_api_key" ? "" : error.message);
    }
    $("login").hidden = false;
    $("key").focus();
    await new Promise((resolve) => ($("login").onsubmit = (event) => resolve(event.preventDefault())));
    api.useKey($("key").value.trim());
    $("key").value = "";
  }
}

async function send(files) {
  const value = (id) => (mode[id] && $(id).value.trim()) || undefined;
  const request = { common: { model, return_stage_metrics: true }, files, aloud: mode.aloud && $("aloud").checked };
  for (const id of ["text", "size", "seconds", "seed"]) request[id] = value(id);
  if (!request.text && !files.length) return complain(mode.hint);
  const turn = new Turn(request.text, files), { signal } = (running = new AbortController());
  $("turns").append(turn.view);
  turn.view.scrollIntoView();
  if (!mode.keepsText) $("text").value = "";
  complain("");
  render();
  try {
    await mode.run(request, turn, signal);
    $("files").value = "";
  } catch (error) {
    if (signal.aborted) turn.note("Stopped.");
    else turn.fail(error.message);
    if (error.status === 401) admitted().catch((failure) => complain(failure.message));
    $("text").value ||= request.text ?? "";
  }
  turn.end();
  running.abort();
  running = undefined;
  render();
  // The button that had the focus is now hidden or disabled.
  if (["stop", "send", ""].includes(document.activeElement.id)) $(mode.text ? "text" : "record").focus();
}

/** Starts to record, or ends the recording and returns it. */
async function switchMicrophone() {
  const finish = finishRecording;
  finishRecording = undefined;
  $("record").disabled = true;
  try {
    if (finish) return await finish();
    finishRecording = await sound.record();
    complain("");
  } catch (error) {
    complain(`The microphone gave no sound: ${error.message}`);
  } finally {
    render();
    $("record").focus();
  }
}

function stop() {
  running?.abort();
  if (finishRecording) switchMicrophone();
}

function listen() {
  $("form").onsubmit = (event) => {
    event.preventDefault();
    if (!running && !finishRecording) send([...$("files").files]);
  };
  $("text").onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    $("form").requestSubmit();
  };
  $("record").onclick = async () => {
    const recording = await switchMicrophone();
    if (recording) send([recording]);
  };
  $("clear").onclick = () => {
    for (const shown of $("turns").querySelectorAll("[src]")) URL.revokeObjectURL(shown.src);
    $("turns").replaceChildren();
    $("files").value = "";
    modes.conversation.length = 0;
    render();
  };
  $("files").onchange = render;
  $("stop").onclick = window.onpagehide = stop;
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") stop();
  });
}

/** Keeps the newest output in view, unless the reader has scrolled away from it. */
function follow() {
  const main = document.querySelector("main");
  let height = 0;
  new ResizeObserver(() => {
    if (main.scrollTop + main.clientHeight > height - 80) main.scrollTop = main.scrollHeight;
    height = main.scrollHeight;
  }).observe($("turns"));
}

function offer(each) {
  const radio = element("input", { type: "radio", name: "mode", checked: each === mode });
  radio.onchange = () => {
    mode = each;
    $("files").value = "";
    complain("");
    render();
  };
  return element("label", {}, radio, each.name);
}

async function start() {
  const card = await admitted();
  $("model").textContent = model = card.id;
  document.title = `${card.id} · Omnistage`;
  const { status, stages } = await (await fetch("health")).json();
  for (const [name, replicas] of Object.entries(stages)) {
    $("stages").append(element("li", { className: replicas ? "" : "down" }, replicas ? name : `${name} (${status === "asleep" ? status : "down"})`));
  }
  const offered = modes.offered(card.tasks);
  if (!(mode = offered[0])) throw new Error("This pipeline has no route that the playground can use.");
  $("modes").append(...offered.map(offer));
  listen();
  follow();
  render();
  $("form").hidden = false;
  $("text").focus();
}

start().catch((error) => complain(error.message));
