// Look inside: a token sequence, the attention of one head, and the next-token distribution at the selected position.

import { fetchJson } from "./api.js";
import { createButton, createElement, formatPercent, formatToken, getElement, withErrorBanner } from "./dom.js";
import { drawHeatmap } from "./heatmap.js";

const ARROW_DELTAS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const NUMERIC_CONTROLS = ["layer", "head", "temperature"];
const SCROLL_MARGIN_PIXELS = 4;
const MAX_TOKEN_OPACITY = 0.5;

const panel = getElement("inspector");
const heatmap = getElement("heatmap");

let model;
// What is on screen. It changes only after the server has answered, so the settings and the results always agree.
// `position` is the selected token and the heatmap's row; `attention` and `prediction` are server responses.
let view = { ids: [], position: 0, column: 0, attention: null, prediction: null };
let findCell = () => null;
let updateQueue = Promise.resolve();
let pendingUpdateCount = 0;
let updateController = new AbortController(); // cancels every queued update

export function initializeInspector(modelMetadata) {
  model = modelMetadata;
  fillIndexSelect(getElement("layer"), model.layers);
  fillIndexSelect(getElement("head"), model.heads);
  const textMode = model.is_chat_model ? "message" : "text";
  view = { ...view, layer: model.layers - 1, head: 0, temperature: model.temperature, textMode };
  syncControls();
  getElement("text-mode").hidden = !model.is_chat_model;
  getElement("text").value = model.is_chat_model ? "Hello! How are you today?" : "In the morning";
  addEventListeners();
  return queueUpdate(tokenizeText);
}

export async function inspectTokens(ids, position) {
  await queueUpdate(() => ({ ids, ...selectCell(position) }));
  getElement("text").value = "";
  getElement("inspector-title").focus({ preventScroll: true });
  const isBelowChat = panel.getBoundingClientRect().top >= getElement("chat").getBoundingClientRect().bottom;
  if (isBelowChat) panel.scrollIntoView();
}

export function clearInspector() {
  cancelUpdates();
  getElement("text").value = "";
  view = { ...view, ids: [], attention: null, prediction: null };
  render();
}

function fillIndexSelect(select, count) {
  select.replaceChildren(...Array.from({ length: count }, (_, index) => new Option(index + 1, index)));
}

function addEventListeners() {
  const createListener = (getChanges) => withErrorBanner(() => queueUpdate(getChanges));
  for (const name of NUMERIC_CONTROLS) {
    getElement(name).oninput = createListener(() => ({ [name]: Number(getElement(name).value) }));
  }
  getElement("text-form").onsubmit = createListener(tokenizeText);
  getElement("text-mode").onchange = createListener(tokenizeText);
  getElement("back").onclick = createListener(() => selectCell(view.position - 1));
  getElement("step").onclick = createListener(stepForward);
  getElement("tokens").onkeydown = createArrowListener((down, right) => selectCell(view.position + down + right));
  heatmap.onkeydown = createArrowListener((down, right) => selectCell(view.position + down, view.column + right));
  heatmap.onpointermove = (event) => describeCell(findCell(event));
  heatmap.onpointerleave = () => describeCell(null);
  heatmap.onclick = withErrorBanner((event) => {
    const cell = findCell(event);
    return cell && queueUpdate(() => selectCell(...cell));
  });
  addEventListener("resize", renderHeatmap);
  matchMedia("(prefers-color-scheme: dark)").onchange = renderHeatmap;
}

function createArrowListener(getChanges) {
  return (event) => {
    const delta = ARROW_DELTAS[event.key];
    if (!delta || event.altKey || event.metaKey) return;
    event.preventDefault();
    withErrorBanner(() => queueUpdate(() => getChanges(...delta)))();
  };
}

// Updates run in order: `getChanges` reads the view that the previous update produced, and returns fields to replace.
async function queueUpdate(getChanges) {
  const { signal } = updateController;
  const update = updateQueue.then(() => applyUpdate(getChanges, signal));
  updateQueue = update.catch((error) => {
    if (error.name !== "AbortError") cancelUpdates();
  });
  pendingUpdateCount += 1;
  panel.ariaBusy = "true";
  try {
    await update;
  } finally {
    pendingUpdateCount -= 1;
    if (pendingUpdateCount === 0) {
      syncControls();
      panel.ariaBusy = "false";
    }
  }
}

function cancelUpdates() {
  updateController.abort();
  updateController = new AbortController();
}

async function applyUpdate(getChanges, signal) {
  signal.throwIfAborted();
  const newView = { ...view, ...(await getChanges(signal)) };
  const { ids, layer, head, temperature } = newView;
  if (ids.length) {
    const clampIndex = (index) => Math.max(0, Math.min(index, ids.length - 1));
    newView.position = clampIndex(newView.position);
    newView.column = clampIndex(newView.column);
    if (ids !== view.ids || layer !== view.layer || head !== view.head) {
      newView.attention = await fetchJson("api/attention", { ids, layer, head }, signal);
    }
    newView.prediction = await fetchJson("api/next", { ids, position: newView.position, temperature }, signal);
  }
  signal.throwIfAborted();
  view = newView;
  render();
}

function syncControls() {
  for (const name of NUMERIC_CONTROLS) getElement(name).value = view[name];
  getElement("text-mode").value = view.textMode;
}

async function tokenizeText(signal) {
  const textMode = getElement("text-mode").value;
  const body = { text: getElement("text").value, as_message: textMode === "message" };
  const { ids } = await fetchJson("api/tokens", body, signal);
  return { ids, textMode, ...selectCell(ids.length - 1) };
}

function selectCell(position, column = position) {
  return { position, column };
}

function stepForward() {
  return continueWithToken(view.ids[view.position + 1] ?? view.prediction.sampled_id);
}

function continueWithToken(tokenId) {
  const position = view.position + 1;
  if (position >= model.context) throw new Error(`The model's context of ${model.context} tokens is full.`);
  const ids = view.ids[position] === tokenId ? view.ids : [...view.ids.slice(0, position), tokenId];
  return { ids, ...selectCell(position) };
}

function render() {
  const isEmpty = view.ids.length === 0;
  panel.classList.toggle("empty", isEmpty);
  getElement("temperature-value").value = view.temperature?.toFixed(2) ?? "";
  if (isEmpty) {
    for (const id of ["tokens", "candidates"]) getElement(id).replaceChildren();
    return;
  }
  const { attention, prediction, position } = view;
  getElement("selected-token").textContent = formatToken(attention.tokens[position]);
  getElement("remainder").textContent = `All other tokens: ${formatPercent(prediction.remaining_probability)}`;
  replaceButtons(getElement("tokens"), attention.tokens.map(createTokenButton), position);
  replaceButtons(getElement("candidates"), prediction.top_tokens.map(createCandidateButton), 0);
  renderHeatmap();
}

// Keeps the keyboard focus in `group`, and scrolls the group, but not the page, to the selected button.
function replaceButtons(group, buttons, selectedIndex) {
  const hadFocus = group.contains(document.activeElement);
  group.replaceChildren(...buttons);
  if (hadFocus) buttons[selectedIndex].focus();
  const buttonBounds = buttons[selectedIndex].getBoundingClientRect();
  const groupBounds = group.getBoundingClientRect();
  const overflowBelow = buttonBounds.bottom - groupBounds.bottom + SCROLL_MARGIN_PIXELS;
  const overflowAbove = groupBounds.top - buttonBounds.top + SCROLL_MARGIN_PIXELS;
  if (overflowBelow > 0) group.scrollTop += overflowBelow;
  else if (overflowAbove > 0) group.scrollTop -= overflowAbove;
}

function createTokenButton(token, index) {
  const weights = view.attention.weights[view.position];
  const isSelected = index === view.position;
  const labels = [createElement("span", "", formatToken(token)), createElement("small", "", token.id)];
  const button = createButton("token", () => queueUpdate(() => selectCell(index)), ...labels);
  button.classList.toggle("special", token.is_special);
  button.classList.toggle("masked", index > view.position);
  button.style.setProperty("--opacity", (MAX_TOKEN_OPACITY * weights[index]) / Math.max(...weights));
  button.role = "radio";
  button.ariaChecked = String(isSelected);
  button.tabIndex = isSelected ? 0 : -1;
  return button;
}

function createCandidateButton(token) {
  const bar = createElement("span", "bar");
  bar.style.setProperty("--probability", `${100 * token.probability}%`);
  const text = createElement("span", "", formatToken(token));
  const percent = createElement("span", "", formatPercent(token.probability));
  const button = createButton("candidate", () => queueUpdate(() => continueWithToken(token.id)), text, bar, percent);
  button.classList.toggle("actual", token.id === view.ids[view.position + 1]);
  button.title = `Token ${token.id}`;
  return button;
}

function renderHeatmap() {
  if (!view.attention || !heatmap.parentElement.clientWidth) return;
  findCell = drawHeatmap(heatmap, view.attention, view.position, view.column);
  describeCell(null);
}

// A `cell` of null describes the selected cell.
function describeCell(cell) {
  const [row, column] = cell ?? [view.position, view.column];
  const { tokens, weights } = view.attention;
  const weight = column > row ? "masked" : formatPercent(weights[row][column]);
  getElement("cell").textContent = `${formatToken(tokens[row])} → ${formatToken(tokens[column])}: ${weight}`;
}
