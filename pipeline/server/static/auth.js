// The API key: read from the URL fragment or the key form, and kept in the browser.

import { getElement, showError } from "./dom.js";
import { loadValue, saveValue } from "./storage.js";

const PRINTABLE_ASCII = /^[\x20-\x7e]+$/;

let apiKey = loadValue("apiKey", "");
let pendingPrompt = null; // shared by all requests that wait for the key form

export function initializeAuth() {
  readKeyFromFragment();
  addEventListener("hashchange", () => location.reload());
  getElement("forget-key").hidden = !apiKey;
  getElement("forget-key").onclick = () => {
    saveValue("apiKey", null);
    location.reload();
  };
}

function readKeyFromFragment() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  setApiKey(key);
  history.replaceState(null, "", location.pathname + location.search); // keep the key out of the address bar
}

function setApiKey(key) {
  apiKey = key;
  saveValue("apiKey", key);
  getElement("forget-key").hidden = false;
}

// No other key can be right, and `fetch` would throw on it, so it is not sent.
export const getAuthHeaders = () => (PRINTABLE_ASCII.test(apiKey) ? { Authorization: `Bearer ${apiKey}` } : {});

// Shows the key form in place of the page, and resolves when it is submitted.
export function promptForApiKey() {
  if (pendingPrompt) return pendingPrompt;
  const form = getElement("key-form");
  const input = getElement("key");
  showError(apiKey ? "That key is not right. Ask the person who started this chat for the key." : "");
  form.hidden = false;
  input.focus();
  input.select();
  pendingPrompt = new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      setApiKey(input.value.trim());
      showError("");
      form.hidden = true;
      pendingPrompt = null;
      resolve();
    };
  });
  return pendingPrompt;
}
