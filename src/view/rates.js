// Hit rate, reads and stalls: over the last second while the server works, and for its last answer while it is idle.
const POINTS = 60;
const GAUGES = ["hits", "read", "stall"];

function countersOf(stats) {
  const sum = pick => stats.layers.reduce((total, layer) => total + pick(layer), 0);
  return {
    seconds: performance.now() / 1000,
    hits: sum(layer => layer.l1_hits + layer.hits),
    routes: sum(layer => layer.l1_hits + layer.hits + layer.misses),
    read: stats.source.bytes_read + (stats.ssd?.bytes_read ?? 0),
    stall: stats.stall_seconds,
  };
}

function difference(after, before) {
  return Object.fromEntries(Object.keys(after).map(name => [name, after[name] - before[name]]));
}

// A null leaves a gap in the line.
function sparkline(values, top) {
  const start = POINTS - values.length;
  const step = (value, at) => {
    if (value === null) return "";
    const isJoined = at > 0 && values[at - 1] !== null;
    return `${isJoined ? "L" : "M"}${start + at} ${1 - value / top}h0`;
  };
  return values.map(step).join("");
}

class Rates {
  lines = { hits: [], read: [], stall: [] };
  previous = null;
  isWorking = false;

  update(stats) {
    const now = countersOf(stats);
    const change = difference(now, this.previous ?? now);
    this.previous = now;
    // One slow read can take a whole second, and does not end an answer.
    this.isWorking = change.routes > 0 || (this.isWorking && change.stall > 0);

    const seconds = change.seconds || 1;
    const rates = {
      hits: change.routes > 0 ? change.hits / change.routes : null,
      read: change.read / seconds,
      stall: Math.min(1, change.stall / seconds),
    };
    this.plot(rates);
    if (this.isWorking) {
      const hits = rates.hits === null ? "waiting" : percent(rates.hits);
      this.showFigures("now", { hits, read: mib(rates.read) + "/s", stall: percent(rates.stall) });
    } else {
      this.showIdle(stats.last_answer);
    }
    show("hits-total", now.routes ? percent(now.hits / now.routes) + " since the start" : "no routes yet");
    show("read-total", mib(now.read) + " since the start");
    show("stall-total", now.stall.toFixed(1) + " s since the start");
  }

  // There was no answer from the server, so nothing is known of this second.
  skip() {
    this.previous = null;
    this.isWorking = false;
    this.plot({ hits: null, read: null, stall: null });
    this.showFigures("not known", { hits: "–", read: "–", stall: "–" });
  }

  showIdle(lastAnswer) {
    if (!lastAnswer) {
      this.showFigures("no answer yet", { hits: "idle", read: "idle", stall: "idle" });
      return;
    }
    this.showFigures("in the last answer", {
      hits: percent(lastAnswer.hits / Math.max(1, lastAnswer.hits + lastAnswer.misses)),
      read: mib(lastAnswer.bytes_read),
      stall: lastAnswer.stall_seconds.toFixed(1) + " s",
    });
  }

  showFigures(when, figures) {
    for (const gauge of GAUGES) {
      show(gauge, figures[gauge]);
      show(gauge + "-when", when);
    }
  }

  plot(rates) {
    for (const gauge of GAUGES) {
      const values = [...this.lines[gauge], rates[gauge]].slice(-POINTS);
      this.lines[gauge] = values;
      const top = gauge === "read" ? Math.max(MIB, ...values) : 1;
      element(gauge + "-line").setAttribute("d", sparkline(values, top));
      show(gauge + "-scale", `0 to ${gauge === "read" ? mib(top) + "/s" : "100%"}, last minute`);
    }
  }
}
