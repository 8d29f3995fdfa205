// Shows the pipeline's stages, each with its state from /health.

import * as api from "./api.js";
import { byId, element, sleep } from "./dom.js";

const POLL_MILLISECONDS = 5000;
const SUMMARIES = {
  ok: "All stages are ready.",
  asleep: "The pipeline is scaled to zero. Your first request starts it, which takes a while.",
  degraded: "A request fails if it needs a stage that is down.",
  unknown: "The state of the stages is unknown, because the gateway's health check does not respond.",
};

/** Shows the model card's stages, and keeps their state current. Calls `onReady` whenever all are ready. */
export async function watchStages(stages, onReady) {
  show(stages, { status: "loading" });
  let shown;
  for (;;) {
    const health = await readHealth();
    // Replacing the list would move a screen reader's position in it.
    if (JSON.stringify(health) !== shown) show(stages, health);
    shown = JSON.stringify(health);
    if (health.status === "ok") await onReady?.();
    await sleep(POLL_MILLISECONDS);
  }
}

async function readHealth() {
  try {
    const response = await api.send("health", { signal: AbortSignal.timeout(POLL_MILLISECONDS) });
    const health = await response.json();
    return health.status in SUMMARIES ? health : { status: "unknown" };
  } catch {
    return { status: "unknown" };
  }
}

function show(stages, health) {
  const items = stages.map((stage, index) => {
    const state = stateOf(stage, health);
    const label = state === "down" || state === "asleep" ? `${stage.stage} (${state})` : stage.stage;
    const item = element("li", {}, element("span", { className: `stage ${state}` }, label));
    item.classList.toggle("follows", stage.input_sources.includes(stages[index - 1]?.stage_id));
    return item;
  });
  byId("stages").replaceChildren(...items);
  byId("health").textContent = SUMMARIES[health.status] ?? "Checking the stages…";
  byId("pipeline").hidden = false;
}

function stateOf(stage, health) {
  // A cell is ready or not as a whole.
  const replicas = health.stages?.[stage.stage] ?? health.cells;
  if (replicas === undefined) return "unknown";
  if (replicas > 0) return "ready";
  return health.status === "asleep" ? "asleep" : "down";
}
