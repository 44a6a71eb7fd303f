// Requests to the server, with its API key. The key lasts as long as the tab.
const PATIENCE_MS = 4000;
// In multi-model serving the address names the model.
const chosenModel = new URLSearchParams(location.search).get("model");

class ServerError extends Error {}
class KeyError extends ServerError {}

// From the `error` object of a reply or of an event.
function reportedError({ type, message, n_prompt_tokens, n_ctx }) {
  if (type !== "exceed_context_size_error") return new ServerError(message);
  const sizes = `This conversation has ${whole(n_prompt_tokens)} tokens, and the context holds ${whole(n_ctx)}.`;
  return new ServerError(`${sizes} Shorten the message, start a new chat, or restart the server with a larger -c.`);
}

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
  if (body?.error?.message) throw reportedError(body.error);
  throw new ServerError(`The server answered ${reply.status}.`);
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

// The JSON of each server-sent event.
async function* eventsOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read();
    if (done) throw new ServerError("The answer broke off.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

function explain(error) {
  return error instanceof ServerError ? error.message : "The server is not answering.";
}
