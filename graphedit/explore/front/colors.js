// What a colouring makes of each box, and its legend.

import { html } from "./dom.js";
import { nodesIn } from "./model.js";
import { amount, counted, figure } from "./words.js";

const tinted = (colour, share) => ({ "--tint": colour, "--share": `${share}%` });
const NEUTRAL = tinted("var(--ge-line)", 8);
const heat = (level) =>
  tinted(`color-mix(in oklab, var(--ge-hot) ${100 * level}%, var(--ge-warm))`, 12 + 43 * level);

function swatch(paint, text) {
  const sample = html("i");
  for (const [name, value] of Object.entries(paint)) sample.style.setProperty(name, value);
  return html("span", { class: "ge-swatch" }, sample, text);
}

class ByKind {
  constructor(palette) {
    this.palette = palette;
  }

  note() {}

  paint(item) {
    const colour = item.type === "node" && this.palette[item.kind];
    return colour ? tinted(colour, 24) : {};
  }

  legend() {
    return [];
  }
}

// Nodes have `values`, and those that are in `faults` stand out whatever their value.
class Measured {
  constructor(data, model) {
    Object.assign(this, data);
    const sizes = Object.values(this.values).filter((value) => value > 0);
    this.total = sizes.reduce((sum, value) => sum + value, 0);
    this.most = sizes.reduce((a, b) => Math.max(a, b), 0);
    // Costs lie orders apart, and so do activations. The scale spans four of those at most.
    this.least = Math.max(
      this.most / 1e4,
      sizes.reduce((a, b) => Math.min(a, b), this.most),
    );
    this.flagged = model.leaves.filter((leaf) => leaf.key in this.faults);
  }

  #measure(item) {
    const nodes = nodesIn(item);
    const values = nodes.map((node) => this.values[node.key]).filter((value) => value != null);
    return {
      faults: nodes.filter((node) => node.key in this.faults),
      largest: values.length ? values.reduce((a, b) => Math.max(a, b)) : null,
      sum: values.reduce((sum, value) => sum + value, 0),
    };
  }

  note(item) {
    const { faults, largest, sum } = this.#measure(item);
    if (faults.length && item.type === "node") return this.faults[item.key][0];
    if (faults.length) return `${counted(faults.length, "node")} ${this.fault}`;
    if (!this.unit) return this.notes[item.key] ?? (largest != null && `up to ±${figure(largest)}`);
    const share = (100 * sum) / this.total;
    return sum && `${amount(sum, this.unit)} · ${share < 0.1 ? "<0.1" : Number(share.toFixed(1))}%`;
  }

  // A closed group has the colour of its hottest node, so that the colour leads to that.
  paint(item) {
    const { faults, largest } = this.#measure(item);
    if (faults.length) return tinted("var(--ge-fault)", 36);
    if (!largest) return item.type === "port" ? {} : NEUTRAL;
    const level = Math.log(largest / this.least) / Math.log(this.most / this.least);
    return heat(Number.isNaN(level) ? 1 : Math.max(0, level));
  }

  legend() {
    const said = (value) => (this.unit ? amount(value, this.unit) : `±${figure(value)}`);
    return [
      html("span", {}, this.summary),
      this.least < this.most && swatch(heat(0), said(this.least)),
      this.most > 0 && swatch(heat(1), said(this.most)),
    ];
  }
}

export function colouring(data, model, palette) {
  return data ? new Measured(data, model) : new ByKind(palette);
}
