// Runs the page's requests one at a time, and passes their outputs to the page and to audio playback.

import { Conversation } from "./conversation.js";
import { connect } from "./login.js";
import * as playback from "./playback.js";
import { Turn } from "./turn.js";
import { TurnList } from "./turn_list.js";

/** The conversation and the request in flight. Dispatches "change" when a request starts or ends. */
export class Session extends EventTarget {
  #turns = new TurnList();
  /** The AbortController of the request in flight. */
  #inFlight;

  constructor(pipeline) {
    super();
    this.pipeline = pipeline;
    this.conversation = new Conversation(pipeline);
  }

  get isBusy() {
    return this.#inFlight !== undefined;
  }

  /** Runs a request to its end. `actions` has the `resend` and `edit` functions for its turn's buttons. */
  async send(mode, request, actions) {
    const controller = new AbortController();
    const turn = new Turn(request, actions);
    const player = request.aloud ? new playback.StreamPlayer() : undefined;
    this.#turns.append(turn);
    this.#setInFlight(controller);
    try {
      for await (const output of mode.run(this, request, controller.signal)) {
        turn.show(output);
        if (output.audio?.pcm.length) player?.enqueue(output.audio);
      }
      turn.complete();
    } catch (error) {
      if (controller.signal.aborted) turn.stop();
      else this.#fail(turn, error);
    }
    player?.end();
    // This lets a task release what it holds on the server.
    controller.abort();
    if (this.#inFlight === controller) this.#setInFlight(undefined);
  }

  /** Aborts the request in flight, and silences all audio. */
  stop() {
    this.#inFlight?.abort();
    this.#setInFlight(undefined);
    playback.silence();
  }

  clear() {
    this.stop();
    this.#turns.clear();
    this.conversation = new Conversation(this.pipeline);
  }

  #fail(turn, error) {
    turn.fail(error);
    this.#turns.scrollToEnd();
    if (error.status === 401) connect();
  }

  #setInFlight(controller) {
    this.#inFlight = controller;
    this.dispatchEvent(new Event("change"));
  }
}
