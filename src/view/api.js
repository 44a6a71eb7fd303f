// Requests to the server, with its API key. The key lasts as long as the tab.
const PATIENCE_MS = 4000;
// In multi-model serving the address names the model.
const chosenModel = new URLSearchParams(location.search).get("model");

class ServerError extends Error {}
class KeyError extends ServerError {}

function rememberKey(key) {
  // A header holds bytes, so a key goes as its UTF-8.
  const bytes = new TextEncoder().encode(key.trim().replace(/[\r\n\0]/g, ""));
  sessionStorage.setItem("expert-cache-key", String.fromCharCode(...bytes));
}

async function request(path, options) {
  const key = sessionStorage.getItem("expert-cache-key");
  const headers = { ...options.headers };
  if (key) headers.Authorization = "Bearer " + key;
  const reply = await fetch(path, { ...options, headers });
  if (reply.status === 401) throw new KeyError(key ? "That API key was refused." : "This server needs its API key.");
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  throw new ServerError(body?.error?.message ?? `The server answered ${reply.status}.`);
}

async function get(path) {
  const reply = await request(path, { signal: AbortSignal.timeout(PATIENCE_MS) });
  return reply.json();
}

function getForModel(path) {
  if (chosenModel === null) return get(path);
  // Looking must not load it.
  return get(path + "?" + new URLSearchParams({ model: chosenModel, autoload: "false" }));
}

function explain(error) {
  return error instanceof ServerError ? error.message : "The server is not answering.";
}
