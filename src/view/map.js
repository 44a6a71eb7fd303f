// Every expert as a cell, coloured by its tier and shaded by its recent use.
const TIERS = {
  1: { place: "on the device", colour: "--l1" },
  2: { place: "in RAM", colour: "--l2" },
  s: { place: "in the SSD tier", colour: "--ssd" },
  ".": { place: "not cached, so read from disk", colour: "--source" },
};
const ARROWS = {
  ArrowLeft: { rows: 0, columns: -1 },
  ArrowRight: { rows: 0, columns: 1 },
  ArrowUp: { rows: -1, columns: 0 },
  ArrowDown: { rows: 1, columns: 0 },
};
const COOLING = 0.8;
const LABEL_WIDTH = 32;
// With the verdict and the rates, this fills a window that is 800 pixels high.
const MAP_HEIGHT = 360;
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const colourOf = name => getComputedStyle(document.body).getPropertyValue(name);

// Heat cools only while tokens flow, so an idle server keeps its picture.
function withHeat(layer, old) {
  const added = layer.uses.map((uses, at) => uses - (old?.uses[at] ?? 0));
  const kept = added.some(Boolean) ? COOLING : 1;
  const heat = added.map((uses, at) => uses + kept * (old?.heat[at] ?? 0));
  if (old) return { ...layer, heat };
  // All that came before the page was opened counts as one use, so that it cannot swamp what comes next.
  const hottest = Math.max(1, ...heat);
  return { ...layer, heat: heat.map(value => value / hottest) };
}

class ExpertMap {
  layers = [];
  cell = { width: 1, height: 1 };
  cursor = null;

  update(layers) {
    this.layers = layers.map((layer, row) => withHeat(layer, this.layers[row]));
    this.showLegend();
    this.draw();
  }

  point(event) {
    const row = Math.floor(event.offsetY / this.cell.height);
    const column = Math.floor((event.offsetX - LABEL_WIDTH) / this.cell.width);
    this.moveTo(row, column);
  }

  press(event) {
    const arrow = ARROWS[event.key];
    if (!arrow) return;
    event.preventDefault();
    if (this.cursor) this.moveTo(this.cursor.row + arrow.rows, this.cursor.column + arrow.columns);
    else this.moveTo(0, 0);
  }

  moveTo(wantedRow, wantedColumn) {
    const row = clamp(wantedRow, 0, this.layers.length - 1);
    const column = clamp(wantedColumn, 0, this.layers[row].tiers.length - 1);
    if (row === this.cursor?.row && column === this.cursor?.column) return;
    this.cursor = { row, column };
    this.draw();
  }

  showLegend() {
    const all = this.layers.map(layer => layer.tiers).join("");
    const items = [];
    for (const [tier, { place, colour }] of Object.entries(TIERS)) {
      const count = all.split(tier).length - 1;
      const swatch = make("i");
      swatch.style.background = `var(${colour})`;
      if (count > 0) items.push(make("li", swatch, `${whole(count)} ${count === 1 ? "expert" : "experts"} ${place}`));
    }
    element("legend").replaceChildren(...items);
  }

  // Sizes the canvas for the window, which also clears it.
  freshPen() {
    const canvas = element("map");
    const rows = this.layers.length;
    const columns = Math.max(...this.layers.map(layer => layer.tiers.length));
    const width = Math.max(1, Math.floor((element("scroller").clientWidth - LABEL_WIDTH) / columns));
    const height = clamp(Math.floor(MAP_HEIGHT / rows), 6, Math.min(width + 12, 24));
    this.cell = { width, height };
    const scale = Math.ceil(devicePixelRatio);
    canvas.width = scale * (LABEL_WIDTH + columns * width);
    canvas.height = scale * rows * height;
    canvas.style.width = canvas.width / scale + "px";
    canvas.style.height = canvas.height / scale + "px";
    const pen = canvas.getContext("2d");
    pen.scale(scale, scale);
    return Object.assign(pen, { font: "11px system-ui, sans-serif", textAlign: "right", textBaseline: "middle" });
  }

  draw() {
    const pen = this.freshPen();
    const { width, height } = this.cell;
    const colours = Object.fromEntries(Object.entries(TIERS).map(([tier, { colour }]) => [tier, colourOf(colour)]));
    const gap = width > 3 ? 1 : 0;
    this.layers.forEach((layer, row) => {
      const hottest = Math.max(1, ...layer.heat);
      [...layer.tiers].forEach((tier, column) => {
        const faintest = tier === "." ? 0.1 : 0.35;
        pen.globalAlpha = faintest + ((1 - faintest) * layer.heat[column]) / hottest;
        pen.fillStyle = colours[tier];
        pen.fillRect(LABEL_WIDTH + column * width, row * height, width - gap, height - 1);
      });
      pen.globalAlpha = 1;
      pen.fillStyle = colourOf("--faint");
      if (row % Math.ceil(12 / height) === 0) pen.fillText(layer.layer, LABEL_WIDTH - 6, (row + 0.5) * height);
    });
    this.drawCursor(pen);
  }

  drawCursor(pen) {
    if (!this.cursor) {
      show("pointed", "");
      return;
    }
    const { row, column } = this.cursor;
    const { width, height } = this.cell;
    const { layer, tiers, uses } = this.layers[row];
    pen.strokeStyle = colourOf("--text");
    pen.strokeRect(LABEL_WIDTH + column * width, row * height, width, height);
    show("pointed", `Layer ${layer}, expert ${column}: ${TIERS[tiers[column]].place}; uses: ${whole(uses[column])}`);
  }
}
