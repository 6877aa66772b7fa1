// What a box says, and so how large it is.

import { nodesIn } from "./model.js";
import { FONTS, amount, counted, shortened, textWidth } from "./words.js";

export const LINE = 13;
export const INSET = 9;
const MOST_LINES = 4;
const LONGEST_LINE = 44;

export function portCounts(group) {
  const ports = group.leaves.filter((leaf) => leaf.type === "port");
  const counts = ["input", "output"].map((role) => [ports.filter((p) => p.role === role), role]);
  return counts.filter(([some]) => some.length).map(([some, role]) => counted(some.length, role));
}

function groupText(group, model) {
  const nodes = nodesIn(group).filter((node) => node.hidden !== "constant");
  const size = [
    nodes.length && counted(nodes.length, "node"),
    group.bytes >= 1000 && amount(group.bytes, "B"),
    ...(group.kind === "ports" || group.kind === "body" ? [] : portCounts(group)),
  ];
  const lines = [group.operators, size.filter(Boolean).join(" · ")];
  if (group.kind === "ports") lines[0] = `${model.items.get(group.leaves[0].key).name}, …`;
  return { title: group.title, lines };
}

function nodeText(node, model) {
  const lines = [...node.lines];
  if (lines.length > MOST_LINES) {
    lines.splice(MOST_LINES - 1, Infinity, `… ${lines.length - MOST_LINES + 1} more`);
  }
  const made = node.outputs.filter((id) => id != null).map((id) => model.tensors[id]);
  const result = made[0]?.value ? `= ${made[0].value}` : made[0]?.shape && `→ ${made[0].shape}`;
  const more = made.length > 1 ? ` and ${made.length - 1} more` : "";
  const name = node.name.slice(node.name.lastIndexOf("/") + 1).replace(/^node_/, "");
  // An exporter's "Add_12" or "node_add_3" would only say the operator again.
  const bare = name.toLowerCase().replace(/[_.\d]+$/, "");
  const aside = bare === node.op.toLowerCase() ? "" : shortened(name, 22);
  return { title: node.op, aside, lines, result: result && result + more };
}

function portText(port, model) {
  return { title: port.name, lines: [model.tensors[port.outputs[0] ?? port.inputs[0]].type] };
}

// `note` is the colouring's word on the item.
export function labelOf(item, model, note) {
  const text = { group: groupText, node: nodeText, port: portText }[item.type](item, model);
  const title = shortened(text.title, 40);
  const lines = [
    ...text.lines.map((line) => [line, "ge-line"]),
    [text.result, "ge-line ge-faint"],
    [note, "ge-line ge-note"],
  ]
    .filter(([line]) => line)
    .map(([line, style]) => [shortened(line, LONGEST_LINE + 12 * (item.type !== "node")), style]);
  const indent = item.type === "group" ? 13 : 0;
  const titleWidth = indent + textWidth(title, FONTS.title);
  const heading = titleWidth + (text.aside ? 8 + textWidth(text.aside, FONTS.small) : 0);
  const widest = Math.max(heading, ...lines.map(([line]) => textWidth(line, FONTS.small)));
  const width = Math.max(56, widest + 2 * INSET);
  return { title, titleWidth, aside: text.aside, lines, width, height: 23 + LINE * lines.length };
}
