// One model as the explorer needs it: a tree of items, which are groups, nodes and ports.

export class Model {
  constructor(data) {
    Object.assign(this, data);
    this.items = new Map();
    this.makers = new Map();
    this.readers = new Map();
    for (const node of data.nodes) this.#addLeaf({ type: "node", ...node });
    for (const port of data.ports) this.#addLeaf({ type: "port", ...port });
    this.root = this.#addGroup(data.tree, null);
    this.leaves = this.root.leaves;
  }

  #addLeaf(leaf) {
    leaf.leaves = [leaf];
    leaf.reads = [...leaf.inputs, ...(leaf.results ?? [])].filter((tensor) => tensor != null);
    leaf.mark = this.marks[leaf.key];
    this.items.set(leaf.key, leaf);
    for (const tensor of leaf.outputs) this.makers.set(tensor, leaf);
    for (const tensor of new Set(leaf.reads)) {
      if (!this.readers.has(tensor)) this.readers.set(tensor, []);
      this.readers.get(tensor).push(leaf);
    }
  }

  #addGroup(data, parent) {
    const group = { ...data, type: "group", parent };
    group.members = data.members.map((member) =>
      typeof member === "string"
        ? Object.assign(this.items.get(member), { parent: group })
        : this.#addGroup(member, group),
    );
    group.leaves = group.members.flatMap((member) => member.leaves);
    this.items.set(group.key, group);
    return group;
  }

  readersOf(tensor) {
    return this.readers.get(tensor) ?? [];
  }

  // A Constant node is drawn inside its readers, so going to it leads to the first of those.
  drawnAs(item) {
    return item.hidden === "constant" ? (this.readersOf(item.outputs[0])[0] ?? item) : item;
  }
}

// The groups around an item, innermost first.
export function around(item) {
  const groups = [];
  for (let group = item.parent; group; group = group.parent) groups.push(group);
  return groups;
}

export function nodesIn(item) {
  return item.leaves.filter((leaf) => leaf.type === "node");
}
