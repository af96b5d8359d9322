import { fetchJson } from "./api.js";
import { initializeAuth } from "./auth.js";
import { initializeChat } from "./chat.js";
import { getElement, withErrorBanner } from "./dom.js";
import { initializeInspector } from "./inspector.js";

async function initializePage() {
  initializeAuth();
  const model = await fetchJson("api/model");
  const isChatOnly = model.is_chat_model && new URLSearchParams(location.search).get("view") === "chat";
  document.body.classList.toggle("chat-only", isChatOnly);
  getElement("model-summary").textContent = formatModelSummary(model);
  getElement("chat-only-link").hidden = isChatOnly || !model.is_chat_model;
  getElement("full-view-link").hidden = !isChatOnly;
  getElement("temperature").value = model.temperature;
  document.querySelector("main").hidden = false;
  initializeChat(model);
  if (!isChatOnly) await initializeInspector(model);
}

function formatModelSummary(model) {
  return [
    model.name,
    `${(model.params / 1e6).toFixed(2)}M parameters`,
    `${model.stage} step ${model.step.toLocaleString("en")}`,
    `validation loss ${model.val_loss.toFixed(3)}`,
  ].join(" · ");
}

withErrorBanner(initializePage)();
