// The conversation. It is stored in the browser; the server is stateless.
//
// A user message is {role, content, spans}, where `spans` marks the words that are not in the word list.
// An assistant message is {role, content, isPromptTruncated, tokenIds, promptLength, tokenizerFingerprint}.

import { CONNECTION_ERROR, fetchJson, streamEvents } from "./api.js";
import { createButton, createElement, getElement, withErrorBanner } from "./dom.js";
import { clearInspector, inspectTokens } from "./inspector.js";
import { loadValue, saveValue, watchValue } from "./storage.js";

const MAX_HISTORY_CHARS = 30_000; // keeps a request below the server's body limit
const MESSAGE_OVERHEAD_CHARS = 40;
const FRIEND_OPENERS = ["Hello! How are you?", "I am very tired today.", "What do you like to eat?"];
const ROLE_OPENERS = ["Good morning!", "Can you help me, please?", "I have a problem."];
const TRUNCATION_NOTICE = "This message is too long for the model, which read only its end.";

const log = getElement("log");
const messageInput = getElement("message");
const roleSelect = getElement("role");

let model;
let messages = [];
let activeRequest = null; // the AbortController of the reply in progress

export function initializeChat(modelMetadata) {
  model = modelMetadata;
  if (!model.is_chat_model) {
    log.append(createElement("p", "hint", "This run is only pretrained, so it cannot chat. Step through a text instead."));
    for (const id of ["message", "send", "new-chat", "save-chat"]) getElement(id).disabled = true;
    return;
  }
  getElement("legend").hidden = !model.has_wordlist;
  getElement("chat-form").onsubmit = withErrorBanner(submitDraft);
  getElement("stop").onclick = stopReply;
  getElement("new-chat").onclick = withErrorBanner(startNewChat);
  getElement("save-chat").onclick = saveTranscript;
  messageInput.value = loadValue("draft", "");
  messageInput.oninput = () => setDraft(messageInput.value);
  initializeRoleSelect();
  watchValue("messages", () => {
    activeRequest?.abort();
    loadMessages();
  });
  loadMessages();
  messageInput.focus();
}

function initializeRoleSelect() {
  const savedRole = loadValue("role", null);
  roleSelect.replaceChildren(...model.roles.map((role) => new Option(role)));
  roleSelect.value = model.roles.includes(savedRole) ? savedRole : model.default_role;
  roleSelect.onchange = () => {
    saveValue("role", roleSelect.value);
    renderOpeners();
  };
  getElement("role-label").hidden = model.roles.length < 2;
}

function loadMessages() {
  messages = loadValue("messages", []);
  renderMessages();
}

function setMessages(newMessages) {
  messages = newMessages;
  saveValue("messages", messages.length ? messages : null);
}

function setDraft(text) {
  if (messageInput.value !== text) messageInput.value = text;
  saveValue("draft", text || null);
}

function showStatus(text) {
  getElement("chat-status").textContent = text;
}

async function submitDraft() {
  const text = messageInput.value.trim();
  if (activeRequest) return showStatus("Not sent yet. Wait for the reply, or press Stop.");
  if (!text) return showStatus("Type a message first.");
  if (text.length > model.max_message_chars) {
    return showStatus(`Not sent: it has ${text.length} characters, and the maximum is ${model.max_message_chars}.`);
  }
  setDraft("");
  await sendMessage(text);
}

function sendMessage(text) {
  setMessages([...messages, { role: "user", content: text }]);
  return requestReply();
}

// Replies to the last user message. An earlier reply to it is replaced only if the request succeeds.
async function requestReply() {
  const history = messages.slice(0, messages.findLastIndex((message) => message.role === "user") + 1);
  const userMessage = history.at(-1);
  const replyBubble = createBubble("bot");
  activeRequest = new AbortController();
  const { signal } = activeRequest;
  showStatus("Writing a reply…");
  renderMessages(history, replyBubble);
  try {
    userMessage.spans = (await fetchJson("api/words", { text: userMessage.content }, signal)).spans;
    renderMessages(history, replyBubble);
    setMessages([...history, await streamReply(history, replyBubble, signal)]);
  } finally {
    const hadFocus = document.activeElement === getElement("stop");
    activeRequest = null;
    showStatus(signal.aborted && messages.length ? "Stopped." : "");
    renderMessages();
    if (hadFocus) messageInput.focus();
  }
}

async function streamReply(history, replyBubble, signal) {
  const body = {
    messages: selectRecentMessages(history),
    role: roleSelect.value,
    temperature: Number(getElement("temperature").value),
    stream: true,
    return_token_ids: true,
  };
  let choice;
  for await (const event of streamEvents("v1/chat/completions", body, signal)) {
    [choice] = event.choices;
    if (choice.delta.content) replyBubble.append(choice.delta.content);
    log.scrollTop = log.scrollHeight;
  }
  if (!choice?.finish_reason) throw new Error(CONNECTION_ERROR);
  const endIds = choice.finish_reason === "stop" ? [model.eos] : [];
  return {
    role: "assistant",
    content: replyBubble.textContent,
    isPromptTruncated: Boolean(choice.prompt_truncated),
    tokenIds: [...choice.prompt_token_ids, ...choice.token_ids, ...endIds],
    promptLength: choice.prompt_token_ids.length,
    tokenizerFingerprint: model.tokenizer_fingerprint,
  };
}

function selectRecentMessages(history) {
  const recentMessages = [];
  let charCount = 0;
  for (const { role, content } of history.toReversed()) {
    charCount += content.length + MESSAGE_OVERHEAD_CHARS;
    if (charCount > MAX_HISTORY_CHARS) break;
    recentMessages.unshift({ role, content });
  }
  return recentMessages;
}

function stopReply() {
  activeRequest?.abort();
}

function startNewChat() {
  stopReply();
  setMessages([]);
  setDraft("");
  showStatus("");
  renderMessages();
  clearInspector();
  messageInput.focus();
}

function saveTranscript() {
  const lines = messages.map(({ role, content }) => `${role === "user" ? "User" : "Bot"}: ${content}\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(lines, { type: "text/plain;charset=utf-8" }));
  link.download = "plainchat-transcript.txt";
  link.click();
}

function renderMessages(visibleMessages = messages, pendingBubble = null) {
  const isBusy = Boolean(activeRequest);
  const elements = visibleMessages.flatMap((message, index) => {
    const canRetry = !isBusy && index === visibleMessages.length - 1;
    return renderMessage(message, canRetry);
  });
  if (pendingBubble) elements.push(pendingBubble);
  log.replaceChildren(...elements);
  log.ariaBusy = String(isBusy);
  getElement("send").hidden = isBusy;
  getElement("stop").hidden = !isBusy;
  getElement("save-chat").disabled = !messages.length;
  renderOpeners();
  log.scrollTop = log.scrollHeight;
}

function renderMessage(message, canRetry) {
  const elements = [];
  const actions = canRetry ? [createButton("action retry", requestReply, "Retry")] : [];
  if (message.role === "user") {
    elements.push(createBubble("user", ...(message.spans?.map(renderSpan) ?? [message.content])));
  } else {
    if (message.isPromptTruncated) elements.push(createElement("p", "hint notice", TRUNCATION_NOTICE));
    elements.push(createBubble("bot", message.content));
  }
  // The token ids of a stored reply mean nothing to a model with another tokenizer.
  if (message.tokenizerFingerprint === model.tokenizer_fingerprint) {
    const inspectReply = () => inspectTokens(message.tokenIds.slice(0, model.context), message.promptLength - 1);
    actions.push(createButton("action inspect", inspectReply, "Look inside"));
  }
  if (actions.length) elements.push(createElement("div", "actions", ...actions));
  return elements;
}

function createBubble(speaker, ...children) {
  const bubble = createElement("p", `turn ${speaker}`, ...children);
  bubble.dir = "auto";
  return bubble;
}

function renderSpan(span) {
  if (!span.is_oov) return span.text;
  const mark = createElement("mark", "", span.text);
  mark.title = "Not in the word list";
  return mark;
}

function renderOpeners() {
  const lines = roleSelect.value === "friend" ? FRIEND_OPENERS : ROLE_OPENERS;
  const buttons = lines.map((line) => createButton("opener", () => sendMessage(line), line));
  getElement("openers").replaceChildren(...buttons);
  getElement("openers").hidden = messages.length > 0;
}
