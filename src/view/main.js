// Polls the server, and hands what it says to the parts above.
const POLL_MS = 1000;
const chat = new Chat();
// All that belongs to one load of a model, and must not outlive it.
let run = null;
let listedModels = "";

function showModelList(models) {
  const names = JSON.stringify(models.map(model => [model.id, model.status.value]));
  // Links that are made again lose the keyboard's focus.
  if (names === listedModels) return;
  listedModels = names;
  element("models").replaceChildren(
    ...models.map(model => {
      const link = make("a", model.id);
      link.href = "?" + new URLSearchParams({ model: model.id });
      if (model.id === chosenModel) link.ariaCurrent = "page";
      return make("li", link, ` (${model.status.value})`);
    }),
  );
}

// Returns whether there is a model to look at.
async function showModels() {
  const listing = await get("../v1/models");
  const isMultiModel = listing.data.length === 0 || listing.data.some(model => model.status);
  const name = isMultiModel ? chosenModel : listing.data[0].id;
  element("models").hidden = !isMultiModel;
  if (isMultiModel) showModelList(listing.data);
  show("model", name ?? "");
  // The plug-in serves this page beside its host, and has no chat route.
  element("chat").hidden = name === null || listing.chat === false;
  return name !== null;
}

function showNoCache(reason) {
  run = null;
  element("live").hidden = true;
  show("status", reason);
}

async function refresh() {
  if (!(await showModels())) {
    showMachines();
    showNoCache("Choose a model.");
    return;
  }
  const stats = await getForModel("../expert-cache");
  const map = await getForModel("map");
  showMachines(stats.machines);
  if (!stats.layers || !map.layers) {
    showNoCache(stats.machines ? "" : "No cache is running: the model is asleep, or has no experts in host memory.");
    return;
  }
  // The model was loaded again between the two.
  if (stats.run !== map.run) return;
  if (run?.id !== stats.run) run = { id: stats.run, rates: new Rates(), map: new ExpertMap() };
  show("status", "");
  element("live").hidden = false;
  element("live").classList.remove("stale");
  showOutlook(stats);
  run.rates.update(stats);
  run.map.update(map.layers);
}

async function poll() {
  try {
    await refresh();
  } catch (error) {
    run?.rates.skip();
    show("status", explain(error));
    element("live").classList.add("stale");
    if (error instanceof KeyError) {
      // Each refusal is a line in the server's log, so polling waits for a key.
      element("login").hidden = false;
      element("key").focus();
      element("key").select();
      return;
    }
  }
  setTimeout(poll, POLL_MS);
}

// The key's field takes the focus with it when it goes.
function focusFirstControl() {
  const controls = [...document.querySelectorAll("#key, #message, #map, #models a")];
  const first = controls.find(control => control.offsetParent !== null) ?? element("status");
  first.focus({ preventScroll: true });
}

element("login").onsubmit = async event => {
  event.preventDefault();
  rememberKey(element("key").value);
  element("login").hidden = true;
  await poll();
  focusFirstControl();
};
element("composer").onsubmit = event => {
  event.preventDefault();
  chat.send();
};
element("message").onkeydown = event => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  chat.send();
};
element("stop").onclick = () => chat.stop();
element("forget").onclick = () => chat.forget();
// After any of its buttons, the next thing to do is to type.
element("composer").onclick = () => element("message").focus();
// Leaving breaks an answer off, which would otherwise be kept as the server's fault.
window.onbeforeunload = () => chat.stop();
window.onpagehide = () => chat.save();
element("map").onpointermove = event => run?.map.point(event);
element("map").onpointerdown = event => run?.map.point(event);
element("map").onkeydown = event => run?.map.press(event);
poll();
