// The files that are chosen for the next request. Each mode has its own list.

import { button, byId, element } from "./dom.js";

/** The file chooser, and the list of the files that have been chosen. */
export class Attachments {
  #chooser = byId("files");
  #filesByMode = new Map();
  #mode;

  constructor() {
    this.#chooser.addEventListener("change", () => {
      const kept = this.#chooser.multiple ? this.files : [];
      if (this.#chooser.files.length) this.files = [...kept, ...this.#chooser.files];
      // Otherwise choosing the same file again would fire no change event.
      this.#chooser.value = "";
    });
  }

  get files() {
    return this.#filesByMode.get(this.#mode) ?? [];
  }

  set files(files) {
    this.#filesByMode.set(this.#mode, files);
    this.#render();
  }

  selectMode(mode) {
    this.#mode = mode;
    if (mode.files) {
      byId("files-label").textContent = mode.files.label;
      this.#chooser.accept = mode.files.accept;
      this.#chooser.multiple = mode.files.multiple;
    }
    this.#render();
  }

  clear() {
    this.#filesByMode.clear();
    this.#render();
  }

  #render() {
    const items = this.files.map((file, index) => {
      const remove = () => {
        this.files = this.files.toSpliced(index, 1);
        this.#chooser.focus();
      };
      const name = element("span", {}, file.name);
      return element("li", {}, name, button("×", remove, { ariaLabel: `Remove ${file.name}` }));
    });
    byId("attachments").replaceChildren(...items);
    byId("attachments").hidden = !items.length;
  }
}
