// One request and its answer on the page. Text only ever becomes text nodes.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export class Turn {
  #question = element("div", { className: "question" });
  #progress = element("progress", { ariaLabel: "Progress" });
  #answer = element("div", { className: "answer" }, this.#progress);
  #words;
  // While it is busy, a screen reader waits, and so reads the answer once and not word by word.
  view = element("article", { ariaBusy: "true" }, this.#question, this.#answer);

  constructor(text, files) {
    this.#question.append(...files.map((file) => media(file, file.name)));
    if (text) this.quote(text);
  }

  quote(text) {
    this.#question.append(element("p", { dir: "auto" }, text));
  }

  write(text) {
    if (text) (this.#words ??= this.#add(element("p", { dir: "auto" }))).append(text);
  }

  show(file, description) {
    const shown = media(file, description);
    // A player has its own way to save its file.
    this.#add(shown.controls ? shown : element("a", { href: shown.src, download: file.name, title: "Save" }, shown));
  }

  note(text) {
    this.#add(element("p", { className: "note" }, text));
  }

  fail(message) {
    this.#add(element("p", { className: "error", role: "alert" }, message));
  }

  advance(share) {
    this.#progress.value = share;
  }

  time(stages) {
    this.#progress.hidden = true;
    if (stages?.length) this.#add(timeline(stages));
  }

  end() {
    this.#progress.remove();
    this.view.ariaBusy = "false";
  }

  #add(child) {
    this.#progress.before(child);
    return child;
  }
}

function media(file, description) {
  const src = URL.createObjectURL(file), [kind] = file.type.split("/");
  if (kind === "image") return element("img", { src, alt: description });
  if (kind === "audio" || kind === "video") return element(kind, { src, controls: true, ariaLabel: description });
  return element("p", {}, file.name);
}

function timeline(stages) {
  const end = Math.max(...stages.map((stage) => stage.wait_seconds + stage.seconds));
  const titles = ["Stage", "Timeline", "First output", "Time", "Tokens"];
  const head = element("tr", {}, ...titles.map((title) => element("th", { scope: "col" }, title)));
  const rows = stages.map((stage) => {
    const cells = [bar(stage, end), duration(stage.first_output_seconds), duration(stage.seconds), stage.output_tokens ?? "–"];
    const name = element("th", { scope: "row" }, stage.stage);
    return element("tr", {}, name, ...cells.map((cell) => element("td", {}, cell)));
  });
  return element("table", { ariaLabel: "Each stage's time" }, element("thead", {}, head), element("tbody", {}, ...rows));
}

/** From the stage's first input to its end, and pale until its first output. */
function bar({ wait_seconds: wait, first_output_seconds: first, seconds }, end) {
  const made = element("div", { className: "bar", role: "img", ariaLabel: `Starts after ${duration(wait)}` });
  made.style.marginLeft = `${(100 * wait) / end}%`;
  made.style.width = `${(100 * seconds) / end}%`;
  made.style.setProperty("--silent", `${100 * (first / seconds || 0)}%`);
  return made;
}

function duration(seconds) {
  if (seconds === null) return "–";
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(2)} s`;
}
