// The arena's size, the server's verdict on it, and the miss curve.
const CURVE_WIDTH = 300;
const CURVE_HEIGHT = 100;

function sizeRow(point, now) {
  const more = point.bytes / now.bytes - 1;
  const change = more === 0 ? "now" : `${more > 0 ? "+" : "−"}${whole(100 * Math.abs(more))}%`;
  const saves = more > 0 ? whole(100 * point.reads_saved) + "%" : "";
  const cells = [`${mib(point.bytes)} (${change})`, percent(point.miss_rate), mib(point.read_bytes_per_token), saves];
  const row = make("tr", ...cells.map(text => make("td", text)));
  if (point === now) row.ariaCurrent = "true";
  return row;
}

function drawCurve(curve, now) {
  const top = Math.max(0.01, ...curve.map(point => point.miss_rate));
  const end = curve.at(-1).bytes;
  const x = point => (CURVE_WIDTH * point.bytes) / end;
  const y = point => CURVE_HEIGHT * (1 - point.miss_rate / top);
  element("curve-line").setAttribute("d", "M" + curve.map(point => `${x(point)} ${y(point)}`).join("L"));
  element("curve-now").setAttribute("cx", x(now));
  element("curve-now").setAttribute("cy", y(now));
  show("curve-top", whole(100 * top) + "%");
  show("curve-end", mib(end));
}

function showOutlook(stats) {
  const { outlook, l2, source } = stats;
  const now = outlook?.curve.find(point => point.bytes === outlook.arena_bytes);
  element("outlook").hidden = !outlook;
  element("other-sizes").hidden = !now;
  if (!outlook) return;
  const arena = `The arena, which is the cache's RAM, is ${mib(l2.allocated_bytes)}.`;
  show("size", `${arena} The experts are ${mib(source.expert_bytes)}`);
  show("verdict", outlook.summary);
  if (!now) return;
  element("sizes").replaceChildren(...outlook.curve.map(point => sizeRow(point, now)));
  drawCurve(outlook.curve, now);
}
