// What is in sight: a box for each item of the open groups, and the links between boxes.

import { layOut } from "./frame.js";
import { labelOf } from "./labels.js";

export class Scene {
  // `open` has the keys of the open groups. `noteOn` gives an item's last line.
  constructor(model, open, showsSizes, noteOn) {
    this.boxes = new Map();
    this.frames = [];
    // For each node and port that is not hidden, the box that stands for it.
    this.holders = new Map();
    const isDrawn = (leaf) => !leaf.hidden || (showsSizes && leaf.hidden === "sizes");
    const add = (item, parent) => {
      const label = parent && labelOf(item, model, noteOn(item));
      const box = { item, parent, label, width: label?.width, height: label?.height, x: 0, y: 0 };
      box.depth = parent ? parent.depth + 1 : 0;
      this.boxes.set(item.key, box);
      if (item.type === "group" && (!parent || open.has(item.key))) {
        const drawn = item.members.filter((member) => member.leaves.some(isDrawn));
        Object.assign(box, { members: drawn.map((member) => add(member, box)), byEnds: new Map() });
        this.frames.push(box);
      } else {
        for (const leaf of item.leaves.filter(isDrawn)) this.holders.set(leaf, box);
      }
      return box;
    };
    this.root = add(model.root, null);
    for (const [leaf, target] of this.holders) {
      for (const tensor of leaf.reads) {
        const source = this.holders.get(model.makers.get(tensor));
        const isImplicit = leaf.implicit?.includes(tensor);
        if (source && source !== target) this.#connect(source, target, tensor, isImplicit);
      }
    }
    for (const frame of this.frames) {
      frame.links = [...frame.byEnds.values()];
      layOut(frame);
    }
    for (const box of this.boxes.values()) {
      [box.left, box.top] = [box.x + (box.parent?.left ?? 0), box.y + (box.parent?.top ?? 0)];
    }
  }

  // One link in each frame on the way. A missing end is the frame's own border.
  #connect(source, target, tensor, isImplicit) {
    const net = source.item.key;
    const note = (frame, from, to) => {
      const key = JSON.stringify([net, from?.item.key, to?.item.key]);
      if (!frame.byEnds.has(key)) {
        const sets = { tensors: new Set(), targets: new Set() };
        frame.byEnds.set(key, { net, source, from, to, isImplicit, ...sets });
      }
      const link = frame.byEnds.get(key);
      link.tensors.add(tensor);
      link.targets.add(target);
      link.isImplicit &&= isImplicit;
    };
    let [from, to] = [source, target];
    while (from.parent !== to.parent) {
      if (from.depth >= to.depth) {
        note(from.parent, from, null);
        from = from.parent;
      } else {
        note(to.parent, null, to);
        to = to.parent;
      }
    }
    note(from.parent, from, to);
  }

  // The item's own box, or that of the closed group that it is in.
  boxOf(item) {
    for (let inner = item; inner; inner = inner.parent) {
      const box = this.boxes.get(inner.key);
      if (box) return inner === item || !box.members ? box : null;
    }
  }

  // The boxes that are not frames, which the arrow keys move among.
  get tiles() {
    return [...this.boxes.values()].filter((box) => !box.members);
  }
}
