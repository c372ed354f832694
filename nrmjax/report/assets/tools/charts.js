// Charts in SVG, drawn at the width of their place so that their text keeps its size.

function extent(values, margin = 0) {
  let low = Infinity, high = -Infinity;
  for (const x of values) if (Number.isFinite(x)) [low, high] = [Math.min(low, x), Math.max(high, x)];
  if (low > high) return [0, 1];
  const pad = margin * (high - low) || 0.01;
  return [low - pad, high + pad];
}

function ticks([low, high], most) {
  const rough = (high - low) / most, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((k) => k * power >= rough), first = Math.ceil(low / step);
  return range(Math.floor(high / step + 1e-9) - first + 1).map((k) => +((first + k) * step).toPrecision(6));
}

const shading = (better, strength) =>
  `background:color-mix(in srgb, var(${better ? "--blue" : "--warm"}) ${strength}%, transparent)`;

const PAPER_WIDTH = 320; // of a chart in print, where two stand side by side
const widthOf = (host) => (printing ? PAPER_WIDTH : host.clientWidth || PAPER_WIDTH);

// `draw` gets the scales and returns the marks.
function chart(host, { label, height, xs, ys, xTitle, xText = tickText, yText = tickText, yTitle }, draw) {
  const width = widthOf(host);
  const [left, right, top, bottom] = [46, width - 16, yTitle ? 24 : 10, height - 36];
  const x = (value) => left + ((value - xs[0]) / (xs[1] - xs[0])) * (right - left);
  const y = (value) => bottom - ((value - ys[0]) / (ys[1] - ys[0])) * (bottom - top);
  const path = (points) => `M${points.map(([a, b]) => `${x(a).toFixed(1)},${y(b).toFixed(1)}`).join("L")}`;
  fill(host, s("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    ticks(ys, 6).map((t) => [
      s("line", { class: "rule", x1: left, x2: right, y1: y(t), y2: y(t) }),
      s("text", { x: left - 6, y: y(t) + 4, "text-anchor": "end" }, yText(t))]),
    ticks(xs, Math.max(width / 60, 5)).map((t) =>
      s("text", { x: x(t), y: bottom + 16, "text-anchor": "middle" }, xText(t))),
    s("text", { x: (left + right) / 2, y: height - 3, "text-anchor": "middle" }, xTitle),
    yTitle && s("text", { x: 0, y: 11 }, yTitle),
    draw({ x, y, path, left, right, top, bottom })));
}

// Intervals as bars that share one scale, with its axis. A dotted line marks `reference`.
class Ruler {
  constructor(values, { reference = 0, text = tickText, format = signed } = {}) {
    const [from, to] = extent([...values, reference], 0.04);
    Object.assign(this, { reference, text, format, ticks: ticks([from, to], 6) });
    this.at = (x) => (100 * (x - from)) / (to - from);
  }

  axis() {
    return h("div", { class: "axis", "aria-hidden": "true" },
      this.ticks.map((t) => h("span", { style: `left:${this.at(t)}%` }, this.text(t))));
  }

  bar(value, low, high, reference = this.reference) {
    const { at } = this, words = unknown(low) ? this.format(value) : between(low, high, this.format);
    return h("div", { class: "track", role: "img", "aria-label": words, title: words },
      this.ticks.map((t) => h("i", { class: "tick", style: `left:${at(t)}%` })),
      h("i", { class: "zero", style: `left:${at(reference)}%` }),
      !unknown(low) && h("i", { class: "span", style: `left:${at(low)}%;width:${at(high) - at(low)}%` }),
      !unknown(value) && h("i", { class: "dot", style: `left:${at(value)}%` }));
  }
}
