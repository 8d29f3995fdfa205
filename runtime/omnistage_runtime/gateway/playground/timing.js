// Shows how long a response took, in the browser and in each stage.

import { element } from "./dom.js";

/** The times of one response, measured from when its request was sent. */
export class Timing {
  #sentAt = performance.now();
  #firstAudioSeconds;
  #lastOutputSeconds;
  #stages = [];

  observe(output) {
    const seconds = (performance.now() - this.#sentAt) / 1000;
    if (output.audio?.pcm.length) this.#firstAudioSeconds ??= seconds;
    if (output.text || output.audio || output.file || output.stages) this.#lastOutputSeconds = seconds;
    if (output.stages) this.#stages = output.stages;
  }

  /** Returns the elements that show the times. */
  views() {
    const parts = [];
    if (this.#firstAudioSeconds !== undefined)
      parts.push(`First audio after ${duration(this.#firstAudioSeconds)}`);
    if (this.#lastOutputSeconds !== undefined)
      parts.push(`Complete after ${duration(this.#lastOutputSeconds)}`);
    const summary = element("div", { className: "timing" }, parts.join(" · "));
    return this.#stages.length ? [stageTable(this.#stages), summary] : [summary];
  }
}

function stageTable(stages) {
  const columns = [
    { title: "First output", content: (stage) => duration(stage.first_output_seconds) },
    { title: "Time", content: (stage) => duration(stage.seconds) },
    { title: "Tokens", className: "tokens", content: (stage) => stage.output_tokens ?? "–" },
  ];
  if (stages.every((stage) => stage.wait_seconds !== undefined)) {
    const end = Math.max(...stages.map((stage) => stage.wait_seconds + stage.seconds));
    columns.unshift({ title: "Timeline", className: "timeline", content: (stage) => bar(stage, end) });
  }
  const titles = columns.map(({ title, className = "" }) =>
    element("th", { scope: "col", className }, title),
  );
  const head = element("tr", {}, element("th", { scope: "col" }, "Stage"), ...titles);
  const rows = stages.map((stage) => {
    const cells = columns.map(({ content, className = "" }) => element("td", { className }, content(stage)));
    return element("tr", {}, element("th", { scope: "row" }, stage.stage), ...cells);
  });
  const sections = [element("thead", {}, head), element("tbody", {}, ...rows)];
  return element("table", { ariaLabel: "Each stage's time" }, ...sections);
}

/** Returns a bar from the stage's first input to its end, which is pale until its first output. */
function bar(stage, end) {
  const ariaLabel = `Starts after ${duration(stage.wait_seconds)}`;
  const view = element("div", { className: "bar", role: "img", ariaLabel });
  view.style.marginLeft = percent(stage.wait_seconds, end);
  view.style.width = percent(stage.seconds, end);
  view.style.setProperty("--first-output", percent(stage.first_output_seconds, stage.seconds));
  return view;
}

function percent(part, whole) {
  return `${(100 * part) / whole || 0}%`;
}

function duration(seconds) {
  if (seconds === null) return "–";
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(2)} s`;
}
