// Shows one request and its response on the page.

import { button, element } from "./dom.js";
import { describeError } from "./errors.js";
import * as media from "./media.js";
import * as notices from "./notices.js";
import { Timing } from "./timing.js";
import * as wav from "./wav.js";

/** The elements of one request and its response. */
export class Turn {
  #question = element("div", { className: "question", role: "group", ariaLabel: "Request" });
  #progress = element("progress", { ariaLabel: "Progress" });
  #answer = element("div", { className: "answer", role: "group", ariaLabel: "Answer" }, this.#progress);
  view = element("article", { ariaBusy: "true" }, this.#question, this.#answer);

  #request;
  #actions;
  #timing = new Timing();
  #paragraph;
  #audioChunks = [];
  #notes = new Set();
  #hasFile = false;

  constructor(request, actions) {
    this.#request = request;
    this.#actions = actions;
    this.#question.append(...request.files.map((file) => media.preview(file, file.name)));
    if (request.text) this.#quote(request.text);
    notices.announce("Waiting for the answer.");
  }

  /** Shows one output of a task. tasks.js lists its keys. */
  show(output) {
    this.#timing.observe(output);
    if (output.text) this.#write(output.text);
    if (output.audio?.pcm.length) this.#audioChunks.push(output.audio);
    if (output.file) this.#showFile(output.file);
    if (output.progress !== undefined) this.#progress.value = output.progress;
    if (output.truncated) this.#notes.add("The answer reached its limit of tokens.");
    if (output.note) this.#notes.add(output.note);
    if (output.transcript) this.#quote(output.transcript);
  }

  complete() {
    this.#end();
    this.#answer.append(...this.#timing.views());
    // Users often retry or edit the prompt of an image or a video.
    if (this.#hasFile) this.#offerActions();
    // A screen reader must not speak while the response's own audio plays.
    const summary = this.#request.aloud ? "" : (this.#paragraph?.textContent ?? "The answer is ready.");
    notices.announce([summary, ...this.#notes].join(" "));
  }

  stop() {
    this.#notes.add("Stopped.");
    this.#end();
    this.#offerActions();
    notices.announce("Stopped.");
  }

  fail(error) {
    this.#end();
    this.#answer.append(element("p", { className: "error", role: "alert" }, describeError(error)));
    // An invalid request would be rejected again.
    this.#offerActions({ canResend: error.status !== 400 && error.status !== 413 });
    notices.announce("");
  }

  #quote(text) {
    this.#question.append(element("p", { dir: "auto" }, text));
  }

  #write(text) {
    if (!this.#paragraph) {
      this.#paragraph = element("p", { dir: "auto" });
      this.#progress.before(this.#paragraph);
    }
    this.#paragraph.append(text);
  }

  #showFile(file) {
    this.#hasFile = true;
    this.#progress.before(media.result(file, this.#request.text ?? "The result", this.#request.text));
  }

  #end() {
    this.#progress.remove();
    if (this.#audioChunks.length) {
      const file = wav.encode(this.#audioChunks.splice(0));
      const words = this.#request.text ?? this.#paragraph?.textContent;
      this.#answer.append(media.result(file, "The answer's audio", words));
    }
    for (const note of this.#notes) this.#answer.append(element("p", { className: "note" }, note));
    this.view.ariaBusy = "false";
  }

  #offerActions({ canResend = true } = {}) {
    const buttons = canResend ? [button("Send again", this.#actions.resend)] : [];
    if (this.#request.text) buttons.push(button("Edit", this.#actions.edit));
    this.#answer.append(element("div", { className: "controls" }, ...buttons));
  }
}
