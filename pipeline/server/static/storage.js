// JSON values in localStorage. If the browser blocks it or it is full, the page works without persistence.

const KEY_PREFIX = "plainchat.";

export function loadValue(name, defaultValue) {
  try {
    return JSON.parse(localStorage.getItem(KEY_PREFIX + name)) ?? defaultValue;
  } catch {
    return defaultValue;
  }
}

// A `value` of null deletes the entry.
export function saveValue(name, value) {
  try {
    if (value === null) localStorage.removeItem(KEY_PREFIX + name);
    else localStorage.setItem(KEY_PREFIX + name, JSON.stringify(value));
  } catch (error) {
    console.warn(`Could not save ${name}: ${error.message}`);
  }
}

// Calls `listener` when another tab changes the value.
export function watchValue(name, listener) {
  addEventListener("storage", (event) => {
    if (event.key === KEY_PREFIX + name) listener();
  });
}
