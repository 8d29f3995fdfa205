// Connects to the gateway, and asks the user for an API key if the gateway needs one.

import * as api from "./api.js";
import { byId, sleep } from "./dom.js";
import * as notices from "./notices.js";

const RETRY_MILLISECONDS = 2000;

/** Returns the model card. It asks for a key or retries until the request succeeds. */
export async function connect() {
  for (;;) {
    try {
      const models = await api.json("v1/models");
      byId("login").hidden = true;
      notices.clear();
      return models.data[0];
    } catch (error) {
      if (error.status === 401) {
        await askForKey(error);
      } else {
        notices.showError(`${error.message} The page keeps trying.`);
        await sleep(RETRY_MILLISECONDS);
      }
    }
  }
}

async function askForKey(error) {
  if (error.code === "missing_api_key") notices.showHint("This pipeline needs an API key.");
  else notices.showError(error.message);
  byId("login").hidden = false;
  byId("key").focus();
  await new Promise((resolve) => {
    byId("login").onsubmit = (event) => {
      event.preventDefault();
      resolve();
    };
  });
  api.useKey(byId("key").value.trim());
  byId("key").value = "";
}
