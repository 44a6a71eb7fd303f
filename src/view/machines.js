// A row for each machine, where workers hold some of the layers.
function layerRange(layers) {
  if (layers.length < 2) return layers.join("");
  return `${layers[0]} to ${layers.at(-1)}`;
}

function machineRow(machine) {
  const uses = machine.hits + machine.misses;
  const name = machine.address === "local" ? "This one" : machine.address;
  const cells = [
    machine.is_connected ? name : `${name} (lost)`,
    layerRange(machine.layers),
    mib(machine.expert_bytes),
    mib(machine.allocated_bytes),
    uses > 0 ? percent(machine.hits / uses) : "",
    mib(machine.bytes_read),
    machine.stall_seconds.toFixed(1) + " s",
  ];
  return makeWithClass("tr", machine.is_connected ? "" : "lost", ...cells.map(text => make("td", text)));
}

function showMachines(machines = []) {
  element("machines").hidden = machines.length === 0;
  element("machine-rows").replaceChildren(...machines.map(machineRow));
}
