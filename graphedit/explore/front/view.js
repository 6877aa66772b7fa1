// The explorer: its state, and what each action does to that.
//
// The `host` is the notebook's kernel or the saved page. It has `spread(side, tensor)`,
// `colourBy(name)`, `showSide(side)`, `selected(keys)` and `ownsWheel`.

import { Bars } from "./bars.js";
import { Camera } from "./camera.js";
import { colouring } from "./colors.js";
import { details } from "./details.js";
import { html, svg } from "./dom.js";
import { drawLit, drawScene } from "./drawing.js";
import { handleKey } from "./keys.js";
import { Model, around, nodesIn } from "./model.js";
import { Place } from "./place.js";
import { Scene } from "./scene.js";
import { Search } from "./search.js";

export class View {
  open = new Set();
  selected = new Set();
  showsSizes = false;
  // The key of the box that the keyboard is at, and what the details are about.
  cursor = null;
  subject = null;

  constructor(parent, host) {
    this.host = host;
    this.world = svg("g");
    this.canvas = html(
      "div",
      {
        class: "ge-canvas",
        tabindex: 0,
        role: "tree",
        "aria-label": "The model's graph",
        onclick: (event) => this.#click(event),
        onkeydown: (event) => this.#key(event),
      },
      svg("svg", {}, this.world),
    );
    const takesWheel = () => host.ownsWheel || this.element.matches(":focus-within");
    this.camera = new Camera(this.canvas, this.world, takesWheel);
    this.search = new Search(this);
    this.bars = new Bars(this);
    this.panel = html("aside", { class: "ge-details", "aria-label": "Details", hidden: true });
    const picture = html("div", { class: "ge-picture" }, this.canvas, this.bars.zoom);
    this.element = html(
      "div",
      {
        class: "ge-explorer",
        // Keys that are typed here are not the notebook's commands.
        "data-lm-suppress-shortcuts": "true",
        onkeydown: (event) => event.stopPropagation(),
      },
      this.bars.top,
      html("div", { class: "ge-middle" }, picture, this.panel),
      this.bars.bottom,
    );
    parent.append(this.element);
    this.resizing = new ResizeObserver(() => this.#resized());
    this.resizing.observe(this.canvas);
  }

  // `shown` has the `data` of the models, the `side` to show, and the colouring: its `colourName`,
  // its `colourData` for each side, and the other `choices`.
  show(shown, selected = [...this.selected]) {
    const { model: former } = this;
    if (shown.data !== this.data) this.models = shown.data.sides.map((side) => new Model(side));
    const place = former && new Place(this);
    Object.assign(this, shown);
    this.model = this.models[this.side];
    this.awaited &&= this.model.items.get(this.awaited.key);
    this.colours = colouring(this.colourData?.[this.side], this.model, this.data.palette);
    if (place) place.reopen(this.model, this.open);
    else this.#openFirstView();
    this.selected = new Set(selected.filter((key) => this.model.items.has(key)));
    this.#redraw(place);
    if (this.model !== former) this.#select(selected);
    else this.describe(this.subject);
  }

  #openFirstView() {
    this.open = new Set(this.model.opened);
  }

  #redraw(place) {
    const { moved } = this.camera;
    this.scene = new Scene(this.model, this.open, this.showsSizes, (item) =>
      this.colours.note(item),
    );
    this.world.replaceChildren(
      ...drawScene(this.scene, this.model, (item) => this.colours.paint(item)),
    );
    if (place !== null && !(moved && place?.restore(this.scene, this.camera))) this.#overview();
    this.#highlight();
  }

  // A notebook gives the picture its size only after it has been drawn.
  #resized() {
    if (this.awaited) this.#reveal(this.awaited);
    else if (!this.camera.moved) this.#overview();
  }

  #overview() {
    if (!this.scene || !this.canvas.clientWidth) return;
    this.camera.centre(this.scene.root, this.camera.readingScale(this.scene.root));
    this.camera.moved = false;
  }

  #highlight() {
    const items = [...this.selected].map((key) => this.model.drawnAs(this.model.items.get(key)));
    const lit = new Set(items.map((item) => this.scene.boxOf(item)));
    for (const box of this.scene.boxes.values()) {
      box.element?.setAttribute("aria-selected", lit.has(box));
      box.element?.classList.toggle("ge-cursor", box.item.key === this.cursor);
    }
    this.world.querySelector(".ge-lit").replaceWith(drawLit(this.scene, lit));
    this.say();
  }

  say(message) {
    this.bars.update(message);
  }

  focus() {
    this.canvas.focus({ preventScroll: true });
  }

  describe(subject) {
    const before = this.camera.size;
    this.subject = subject;
    this.panel.hidden = !subject;
    // The middle of the picture stays its middle as the panel comes and goes.
    const [right, down] = this.camera.size.map((side, axis) => (side - before[axis]) / 2);
    if (right || down) this.camera.pan(right, down);
    this.panel.replaceChildren(...(subject ? details(this, subject) : []));
    this.panel.scrollTop = 0;
    const sought = this.panel.querySelector(".ge-sought");
    if (sought) this.panel.scrollTop = sought.offsetTop - this.panel.clientHeight / 3;
  }

  #select(keys, subject) {
    this.selected = new Set(keys.filter((key) => this.model.items.has(key)));
    const nodes = [...this.selected].map((key) => this.model.items.get(key));
    this.describe(subject ?? (nodes.length > 1 ? nodes : nodes[0]));
    this.#highlight();
  }

  // The user's own choice, which the host hears of.
  select(nodes, subject) {
    this.#select(
      nodes.map((node) => node.key),
      subject,
    );
    this.host.selected([...this.selected]);
  }

  // The host's choice. The first of its nodes is brought into sight, with the rest if they are few.
  highlight(keys) {
    const known = keys.filter((key) => this.model.items.has(key));
    if (known.length === this.selected.size && known.every((key) => this.selected.has(key))) return;
    this.#select(known);
    const nodes = known.map((key) => this.model.items.get(key));
    if (nodes.length) this.#reveal(nodes.find((node) => !node.hidden) ?? nodes[0]);
  }

  #reveal(target) {
    const item = this.model.drawnAs(target);
    const closed = around(item).filter((group) => group.parent && !this.open.has(group.key));
    const isHidden = item.hidden === "sizes" && !this.showsSizes;
    this.cursor = item.key;
    for (const group of closed) this.open.add(group.key);
    this.showsSizes ||= isHidden;
    if (closed.length || isHidden) this.#redraw(null);
    else this.#highlight();
    const box = this.scene.boxOf(item);
    this.awaited = this.canvas.clientWidth ? null : target;
    if (!box || this.awaited) return;
    this.camera.centre(
      box,
      Math.min(this.camera.readingScale(box), Math.max(this.camera.scale, 0.9)),
    );
  }

  goTo(item, tensor) {
    this.soughtTensor = tensor;
    this.select(item.type === "node" ? [item] : [], item);
    this.soughtTensor = undefined;
    this.#reveal(item);
  }

  // What the keys n and p go through: the colouring's faults, or else the changes.
  stops() {
    const { flagged } = this.colours;
    return flagged?.length ? flagged : this.model.leaves.filter((leaf) => leaf.mark);
  }

  step(by) {
    const stops = this.stops();
    if (!stops.length) return;
    const at = stops.indexOf(this.subject);
    const next = at < 0 ? (by > 0 ? 0 : stops.length - 1) : (at + by + stops.length) % stops.length;
    this.goTo(stops[next]);
    this.say(`${next + 1} of ${stops.length.toLocaleString("en")}`);
    this.focus();
  }

  // Opens or closes a group where it is.
  toggle(group) {
    const spot = this.camera.spotOf(this.scene.boxOf(group));
    if (!this.open.delete(group.key)) {
      // Repeats are opened to see what one of them holds, and a lone block has nothing else to show.
      for (let inner = group; inner?.members;) {
        this.open.add(inner.key);
        const drawn = inner.members.filter((member) => member.leaves.some((leaf) => !leaf.hidden));
        inner = (inner.kind === "repeat" || drawn.length === 1) && drawn[0];
      }
    }
    this.cursor = group.key;
    this.#redraw(null);
    const box = this.scene.boxOf(group);
    this.camera.pin(box, spot);
    this.camera.show((group.kind === "repeat" && box.members?.length && firstRepeat(box)) || box);
  }

  foldAll() {
    this.#openFirstView();
    this.#redraw();
  }

  showSizes(shows) {
    const place = new Place(this);
    place.reopen(this.model, this.open);
    this.showsSizes = shows;
    this.#redraw(place);
  }

  // As a click does. With `adds`, the item joins the selection or leaves it.
  activate(item, adds) {
    if (item.type === "group" && !adds) return this.toggle(item);
    const nodes = nodesIn(item);
    const picked = new Set(adds ? [...this.selected].map((key) => this.model.items.get(key)) : []);
    const leaves = adds && nodes.every((node) => picked.has(node));
    for (const node of nodes) picked[leaves ? "delete" : "add"](node);
    this.cursor = item.key;
    this.select([...picked], !leaves && picked.size === nodes.length ? item : undefined);
    const box = this.scene.boxOf(item);
    if (!box.members) this.camera.show(box, !adds);
  }

  moveCursor(box) {
    this.cursor = box.item.key;
    this.#highlight();
    this.camera.show(box, false);
  }

  centralBox() {
    return new Place(this).sights[0]?.box;
  }

  #key(event) {
    if (!handleKey(this, event)) return;
    event.preventDefault();
    this.canvas.classList.add("ge-keyed");
  }

  #click(event) {
    this.canvas.classList.remove("ge-keyed");
    if (this.camera.dragged) return;
    const item = this.model.items.get(event.target.closest("[data-key]")?.dataset.key);
    const adds = event.shiftKey || event.ctrlKey || event.metaKey;
    this.focus();
    // The second half of a double click would undo the first, or hit whatever has moved there.
    if (event.detail > 1) return;
    if (item) this.activate(item, adds);
    else if (!adds) this.select([]);
  }
}

// Of open repeats, the part from the title to the end of the first.
function firstRepeat(frame) {
  const [first] = frame.members;
  return { ...frame, height: first.y + first.height };
}
