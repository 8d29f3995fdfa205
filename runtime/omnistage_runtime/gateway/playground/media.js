// Creates the elements that show images, audio and video.

import { element } from "./dom.js";

const EXTENSIONS = { audio: "wav", image: "png", video: "mp4" };
const WORDS_IN_NAME = 6;
const MAX_NAME_CHARACTERS = 48;

function kindOf(file) {
  return file.type.split("/")[0];
}

/** Returns an image or a player for a file, or its description if it is of another kind. */
export function preview(file, description) {
  const kind = kindOf(file);
  if (!(kind in EXTENSIONS)) return element("p", {}, description);
  const src = URL.createObjectURL(file);
  if (kind === "image") return element("img", { src, alt: description });
  const player = element(kind, { src, controls: true, ariaLabel: description });
  // The player's own menu would save the file under a random name.
  player.setAttribute("controlslist", "nodownload");
  return player;
}

/** Returns a generated file's preview, with a link that saves it under the first words of `text`. */
export function result(file, description, text = "") {
  const kind = kindOf(file);
  const words = text.toLowerCase().match(/[\p{L}\p{M}\p{N}]+/gu) ?? [kind];
  const characters = [...words.slice(0, WORDS_IN_NAME).join("-")];
  const name = `${characters.slice(0, MAX_NAME_CHARACTERS).join("")}.${EXTENSIONS[kind]}`;
  const view = preview(file, description);
  const link = element(
    "a",
    { className: "button", href: view.src, download: name, ariaLabel: `Save ${name}` },
    "Save",
  );
  return element("div", { className: "result" }, view, link);
}
