// DOM helpers. Text enters the page only as text nodes.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

export function createButton(className, onClick, ...children) {
  const button = createElement("button", className, ...children);
  button.type = "button";
  button.onclick = withErrorBanner(onClick);
  return button;
}

// An empty `message` hides the banner.
export function showError(message) {
  getElement("error").textContent = message;
  getElement("error").hidden = !message;
}

// Returns an event listener that runs `action` and shows its error, if any.
export function withErrorBanner(action) {
  return async (event) => {
    if (event?.type === "submit") event.preventDefault();
    showError("");
    try {
      await action(event);
    } catch (error) {
      if (error.name !== "AbortError") showError(error.message);
    }
  };
}

export const formatToken = (token) => token.text.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥");

export function formatPercent(fraction) {
  if (fraction > 0 && fraction < 0.0005) return "<0.1%";
  return `${(100 * fraction).toFixed(1)}%`;
}
