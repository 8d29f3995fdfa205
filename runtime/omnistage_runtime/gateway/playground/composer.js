// The form in which a request is written, and the choice of mode.
//
// No control is locked while a response arrives. A button that cannot be used gets only aria-disabled, so it
// keeps its position and the focus, and a click on it can show the reason.

import { Attachments } from "./attachments.js";
import { button, byId, element } from "./dom.js";
import { Recording } from "./microphone.js";
import * as notices from "./notices.js";
import * as playback from "./playback.js";

/** The ids of the controls whose values are strings in a request. */
const FIELDS = ["text", "voice", "instructions", "size", "aspectRatio", "seconds", "seed"];
const OPTIONAL_CONTROLS = [...FIELDS, "record", "files", "aloud"];

/** The request form. It shows the controls of the selected mode, and passes each request to the session. */
export class Composer {
  #session;
  #mode;
  #radiosByMode = new Map();
  #attachments = new Attachments();
  #recording;
  #showsWaitHint = false;

  constructor(modes, session) {
    this.#session = session;
    for (const mode of modes) {
      const radio = element("input", { type: "radio", name: "mode", onchange: () => this.#selectMode(mode) });
      this.#radiosByMode.set(mode, radio);
      byId("modes").append(element("label", {}, radio, mode.name));
    }
    this.#listen();
    this.#selectMode(modes[0]);
    byId("modes").hidden = false;
    byId("form").hidden = false;
    // The focus starts on the first control, so that Tab reaches all the others.
    byId(this.#mode.text ? "text" : "record").focus();
  }

  offerVoices(names) {
    const options = names.map((name) => new Option(name, name));
    byId("voice").replaceChildren(new Option("default", ""), ...options);
    this.#render();
  }

  #listen() {
    byId("form").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit();
    });
    byId("text").addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (!event.repeat) byId("form").requestSubmit();
    });
    // Otherwise Enter would open the file chooser again.
    byId("files").addEventListener("change", () => this.#focus());
    byId("record").addEventListener("click", () => {
      if (this.#recording) byId("form").requestSubmit();
      else this.#startRecording();
    });
    byId("stop").addEventListener("click", () => {
      this.#stop();
      this.#focus();
    });
    byId("clear").addEventListener("click", () => this.#clear());
    document.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) this.#stop();
    });
    window.addEventListener("pagehide", () => this.#stop());
    this.#session.addEventListener("change", () => this.#render());
    playback.events.addEventListener("change", () => this.#render());
  }

  #selectMode(mode) {
    notices.clear();
    if (this.#recording && !mode.record) {
      this.#discardRecording();
      notices.showHint(`The recording was discarded, because ${mode.name} takes none.`);
    }
    this.#mode = mode;
    this.#radiosByMode.get(mode).checked = true;
    this.#attachments.selectMode(mode);
    byId("text").placeholder = mode.text ?? "";
    byId("text").ariaLabel = mode.text ?? "";
    byId("hint").textContent = mode.hint;
    const examples = mode.examples.map((text) => button(text, () => this.#sendExample(text)));
    byId("examples").replaceChildren(...examples);
    this.#render();
  }

  #render() {
    for (const id of OPTIONAL_CONTROLS) {
      const control = byId(id);
      const isUsed = Boolean(this.#mode[id]) && (id !== "voice" || control.options.length > 0);
      // A disabled control is not validated.
      control.disabled = !isUsed;
      (control.closest("label") ?? control).hidden = !isUsed;
    }
    const isBusy = this.#session.isBusy;
    const isRecording = this.#recording !== undefined;
    byId("record").textContent = isRecording ? "Send recording" : "Record";
    byId("record").classList.toggle("recording", isRecording);
    byId("record").ariaDisabled = String(isBusy);
    byId("send").ariaDisabled = String(isBusy);
    byId("stop").ariaDisabled = String(!isBusy && !isRecording && !playback.isPlaying());
    if (this.#showsWaitHint && !isBusy) {
      this.#showsWaitHint = false;
      notices.clear();
    }
  }

  #focus() {
    byId(this.#mode.text ? "text" : "send").focus();
  }

  /** Returns whether a request may start now, and tells the user if not. */
  #checkIdle() {
    if (!this.#session.isBusy) return true;
    this.#showsWaitHint = true;
    notices.showHint("An answer is still arriving. Wait for it, or press Stop.");
    return false;
  }

  #readRequest(files) {
    const request = { files, aloud: this.#mode.alwaysAloud || (this.#mode.aloud && byId("aloud").checked) };
    for (const id of FIELDS) {
      if (this.#mode[id]) request[id] = byId(id).value.trim() || undefined;
    }
    return request;
  }

  #submit() {
    if (!this.#checkIdle()) return;
    if (this.#recording) {
      this.#sendRecording();
      return;
    }
    const request = this.#readRequest(this.#attachments.files);
    const isComplete = this.#mode.text ? request.text : request.files.length;
    if (!isComplete) {
      notices.showHint(this.#mode.hint);
      return;
    }
    // The form is cleared now and never refilled automatically, so the next input is a separate request.
    if (request.text) byId("text").value = "";
    this.#attachments.files = [];
    this.#send(this.#mode, request);
  }

  #sendExample(text) {
    if (byId("form").reportValidity()) this.#send(this.#mode, { ...this.#readRequest([]), text });
  }

  #send(mode, request) {
    if (!this.#checkIdle()) return;
    notices.clear();
    this.#discardRecording();
    const actions = { resend: () => this.#send(mode, request), edit: () => this.#edit(mode, request) };
    this.#session.send(mode, request, actions);
    this.#focus();
  }

  #edit(mode, request) {
    this.#selectMode(mode);
    byId("text").value = request.text;
    if (mode.files) this.#attachments.files = request.files;
    this.#focus();
  }

  async #startRecording() {
    if (!this.#checkIdle()) return;
    notices.clear();
    playback.silence();
    const recording = new Recording();
    this.#recording = recording;
    this.#render();
    try {
      await recording.started;
      notices.announce("Recording.");
    } catch (error) {
      if (this.#recording === recording) this.#discardRecording();
      notices.showError(error.message);
    }
  }

  async #sendRecording() {
    const mode = this.#mode;
    const request = this.#readRequest([]);
    const finishing = this.#recording.finish();
    this.#recording = undefined;
    this.#render();
    try {
      request.files = [await finishing];
    } catch (error) {
      notices.showError(error.message);
      return;
    }
    if (request.text) byId("text").value = "";
    this.#send(mode, request);
    // The next message is likely to be a recording too.
    byId("record").focus();
  }

  #discardRecording() {
    this.#recording?.stop();
    this.#recording = undefined;
    this.#render();
  }

  #stop() {
    this.#discardRecording();
    this.#session.stop();
  }

  #clear() {
    this.#discardRecording();
    this.#session.clear();
    this.#attachments.clear();
    byId("text").value = "";
    notices.clear();
    notices.announce("Cleared.");
    this.#focus();
  }
}
