// The search box: nodes by name or operator, tensors, ports and blocks.

import { html, present } from "./dom.js";
import { counted, shortened } from "./words.js";

const MOST_LISTED = 60;

function entries(model) {
  const found = [];
  for (const item of model.items.values()) {
    if (item.type === "node") found.push({ item, kind: item.op, name: item.name, byKind: true });
    else if (item.type === "port") found.push({ item, kind: item.role, name: item.name });
    else if (item.parent) found.push({ item, kind: "block", name: item.path || item.title });
  }
  for (const [key, { name }] of Object.entries(model.tensors)) {
    const tensor = Number(key);
    const [maker, readers] = [model.makers.get(tensor), model.readersOf(tensor)];
    const item = maker ?? readers[0];
    const isPort = [maker, ...readers].some((leaf) => leaf?.type === "port");
    if (item && !isPort) found.push({ item, kind: maker ? "tensor" : "weight", name, tensor });
  }
  for (const entry of found) {
    entry.texts = [entry.name, entry.byKind ? entry.kind : ""].map((text) => text.toLowerCase());
  }
  return found;
}

// Whole names and operators come first, and a node's outputs do not repeat the node.
function matching(all, query) {
  const whole = query.trim().toLowerCase();
  const words = whole.split(/\s+/);
  const has = (entry) => words.every((word) => entry.texts.some((text) => text.includes(word)));
  const found = all.filter(has);
  const named = new Set(found.filter((entry) => entry.byKind).map((entry) => entry.item));
  const rank = (entry) =>
    entry.texts.includes(whole) ? 1 - (entry.name === query) : entry.item.hidden ? 3 : 2;
  return found
    .filter((entry) => entry.kind !== "tensor" || !named.has(entry.item) || rank(entry) < 2)
    .sort((a, b) => rank(a) - rank(b));
}

export class Search {
  #entries = new WeakMap();
  #found = [];
  #at = 0;
  #visited = false;

  constructor(view) {
    this.view = view;
    this.list = html("div", {
      class: "ge-results",
      role: "listbox",
      hidden: true,
      onmousedown: (event) => event.preventDefault(),
    });
    this.input = html("input", {
      type: "search",
      placeholder: "Search names and operators",
      "aria-label": "Search names and operators",
      spellcheck: "false",
      oninput: () => this.#update(),
      onfocus: () => this.#update(),
      onblur: () => (this.list.hidden = true),
      onkeydown: (event) => this.#key(event),
    });
    this.element = html("div", { class: "ge-search" }, this.input, this.list);
  }

  #update() {
    const { model } = this.view;
    if (!this.#entries.has(model)) this.#entries.set(model, entries(model));
    const query = this.input.value;
    this.#found = query.trim() ? matching(this.#entries.get(model), query) : [];
    [this.#at, this.#visited, this.searched] = [0, false, model];
    this.#list();
  }

  #list() {
    const first = Math.max(0, this.#at + 1 - MOST_LISTED);
    const rows = this.#found.slice(first, first + MOST_LISTED).map((entry, index) =>
      html(
        "div",
        {
          role: "option",
          title: entry.name,
          "aria-selected": String(first + index === this.#at),
          onclick: () => (this.#go(first + index), this.view.focus()),
        },
        html("b", {}, shortened(entry.kind, 24)),
        html("span", {}, shortened(entry.name, 56)),
      ),
    );
    const nodes = this.#found.filter((entry) => entry.byKind).map((entry) => entry.item);
    const selectAll = () => (this.view.select(nodes), this.view.focus());
    const tally = html(
      "header",
      {},
      rows.length ? counted(this.#found.length, "result") : "Nothing has that name",
      nodes.length > 1 &&
        html(
          "button",
          { type: "button", onclick: selectAll },
          `Select ${counted(nodes.length, "node")}`,
        ),
    );
    this.list.replaceChildren(...present([tally, rows]));
    this.list.hidden = !this.input.value.trim();
    const row = rows[this.#at - first];
    this.list.scrollTop = row ? row.offsetTop - this.list.clientHeight / 2 : 0;
  }

  #go(index) {
    [this.#at, this.#visited, this.list.hidden] = [index, true, true];
    this.view.goTo(this.#found[index].item, this.#found[index].tensor);
    this.view.say(`Result ${index + 1} of ${this.#found.length.toLocaleString("en")}`);
  }

  #key(event) {
    if (this.searched !== this.view.model) this.#update();
    const count = this.#found.length;
    const moved = (by) => (this.#at + by + count) % count;
    if (event.key === "Escape") this.view.focus();
    else if (!count || event.isComposing) return;
    else if (event.key === "Enter") this.#go(moved(this.#visited * (event.shiftKey ? -1 : 1)));
    else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      [this.#at, this.#visited] = [moved(event.key === "ArrowUp" ? -1 : 1), false];
      this.#list();
    } else return;
    event.preventDefault();
  }
}
