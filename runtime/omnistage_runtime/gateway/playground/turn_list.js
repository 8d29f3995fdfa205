// The scrolling list of turns. It keeps the newest output in view, unless the user has scrolled up.

import { byId } from "./dom.js";

const END_TOLERANCE_PIXELS = 8;

/** The turns on the page, and their scroll position. */
export class TurnList {
  #list = byId("turns");
  #scroller = document.querySelector("main");
  #following = false;
  #lastScrollTop = 0;

  constructor() {
    this.#scroller.addEventListener("scroll", () => this.#noteScroll());
    const observer = new ResizeObserver(() => {
      if (this.#following) this.scrollToEnd();
    });
    observer.observe(this.#list);
    observer.observe(this.#scroller);
  }

  append(turn) {
    this.#list.append(turn.view);
    this.scrollToEnd();
  }

  clear() {
    for (const media of this.#list.querySelectorAll("[src]")) URL.revokeObjectURL(media.src);
    this.#list.replaceChildren();
    this.#following = false;
    this.#scroller.scrollTop = 0;
  }

  scrollToEnd() {
    this.#following = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#lastScrollTop = this.#scroller.scrollTop;
  }

  #noteScroll() {
    const { scrollTop, clientHeight, scrollHeight } = this.#scroller;
    const isAtEnd = scrollTop + clientHeight >= scrollHeight - END_TOLERANCE_PIXELS;
    if (isAtEnd) this.#following = this.#list.hasChildNodes();
    else if (scrollTop < this.#lastScrollTop) this.#following = false;
    this.#lastScrollTop = scrollTop;
  }
}
