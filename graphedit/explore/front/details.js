// The panel beside the picture: all about one item, about several nodes, or about the model.

import { button, html, present, svg } from "./dom.js";
import { portCounts } from "./labels.js";
import { nodesIn } from "./model.js";
import { amount, counted, figure } from "./words.js";

const MOST_ROWS = 40;
const MOST_NEIGHBOURS = 6;

// A long name breaks best after a slash.
function breakable(name) {
  return name.split(/(?<=.\/)/).map((part) => [part, html("wbr")]);
}

function factList(rows) {
  const pairs = rows.filter(([, value]) => value);
  return (
    pairs.length &&
    html(
      "dl",
      {},
      pairs.map(([k, v]) => [html("dt", {}, k), html("dd", {}, v)]),
    )
  );
}

function section(title, ...children) {
  const content = present(children);
  return content.length && html("section", {}, html("h4", {}, title), content);
}

// The rest appear when they are asked for.
function someOf(items, most, render) {
  if (items.length <= most) return items.map(render);
  const more = html(
    "button",
    {
      type: "button",
      class: "ge-jump",
      onclick: () => more.replaceWith(...present(someOf(items.slice(most), 200, render))),
    },
    `… ${(items.length - most).toLocaleString("en")} more`,
  );
  return [items.slice(0, most).map(render), more];
}

function jump(view, item, lead = "") {
  const [kind, name] = item.type === "group" ? [item.title, ""] : [item.op ?? item.role, item.name];
  const onclick = () => (view.goTo(item), view.focus());
  return html(
    "button",
    { type: "button", class: "ge-jump", onclick },
    lead,
    html("b", {}, kind),
    breakable(` ${name}`),
  );
}

function histogram({ counts, low, high }) {
  const tallest = Math.max(...counts);
  const bars = counts.map((count, i) => {
    const height = count && Math.max(1, (48 * count) / tallest);
    const from = low + ((high - low) * i) / counts.length;
    const tip = svg("title", {}, `${counted(count, "value")} from ${figure(from)}`);
    return svg("rect", { x: 6 * i, y: 48 - height, width: 5, height }, tip);
  });
  const width = 6 * counts.length;
  return svg(
    "svg",
    { class: "ge-histogram", role: "img", "aria-label": "histogram", viewBox: `0 0 ${width} 62` },
    bars,
    svg("text", { y: 60 }, figure(low)),
    svg("text", { x: width, y: 60, "text-anchor": "end" }, figure(high)),
  );
}

function weightValues(view, id) {
  const place = html("div", { class: "ge-faint" }, "Reading the values…");
  view.host.spread(view.side, id).then(({ facts, bins }) => {
    place.replaceWith(...present([factList(facts), bins && histogram(bins)]));
  });
  return place;
}

function tensorEntry(view, id, role, neighbours) {
  if (id == null) return html("div", { class: "ge-tensor ge-faint" }, `${role}: omitted`);
  const { name, type, value, held } = view.model.tensors[id];
  return html(
    "div",
    { class: `ge-tensor${id === view.soughtTensor ? " ge-sought" : ""}` },
    html("div", {}, role && html("span", { class: "ge-role" }, role), html("code", {}, type)),
    value && html("div", {}, html("code", {}, `= ${value}`)),
    html("div", { class: "ge-faint" }, breakable(name)),
    held && html("div", { class: "ge-faint" }, held),
    held && !value && weightValues(view, id),
    neighbours,
  );
}

function incoming(view, id, role) {
  const maker = view.model.makers.get(id);
  return tensorEntry(
    view,
    id,
    role,
    maker && maker.hidden !== "constant" && jump(view, maker, "← "),
  );
}

function outgoing(view, id) {
  const readers = someOf(view.model.readersOf(id), MOST_NEIGHBOURS, (r) => jump(view, r, "→ "));
  return tensorEntry(view, id, "", readers);
}

function aboutLeaf(view, leaf) {
  const { mark } = leaf;
  const lines = (texts) => texts.map((text) => html("p", {}, text));
  const faults = view.colours.faults?.[leaf.key];
  const definition = view.model.items.get(leaf.definition);
  return [
    leaf.op ?? leaf.role,
    leaf.name,
    mark &&
      section(
        mark.kind,
        lines(mark.notes.length ? mark.notes : [`This ${leaf.type} was ${mark.kind}.`]),
      ),
    section(view.colours.title, lines(faults?.slice(1) ?? present([view.colours.note(leaf)]))),
    section("Settings", factList(leaf.settings ?? [])),
    section("Definition", definition && jump(view, definition)),
    section(
      "Inputs",
      someOf([...leaf.inputs.entries()], MOST_ROWS, ([i, id]) =>
        incoming(view, id, leaf.roles?.[i]),
      ),
    ),
    section(
      "From its bodies",
      someOf(leaf.results ?? [], MOST_ROWS, (id) => incoming(view, id)),
    ),
    section(
      "Outputs",
      someOf(
        leaf.outputs.filter((id) => id != null),
        MOST_ROWS,
        (id) => outgoing(view, id),
      ),
    ),
  ];
}

function operatorCounts(nodes) {
  const groups = [...Map.groupBy(nodes, (node) => node.op)].sort(
    (a, b) => b[1].length - a[1].length,
  );
  return section(
    "Operators",
    factList(groups.map(([op, some]) => [op, some.length.toLocaleString("en")])),
  );
}

function aboutGroup(view, group) {
  const nodes = nodesIn(group);
  const sizes = nodes.filter((node) => node.hidden === "sizes").length;
  const facts = [
    [
      "nodes",
      nodes.length.toLocaleString("en") +
        (sizes ? `, ${sizes.toLocaleString("en")} for sizes` : ""),
    ],
    ["weights", group.bytes && amount(group.bytes, "B")],
    ["has", portCounts(group).join(", ")],
    [view.colours.title, view.colours.note(group)],
  ];
  return [group.title, group.path, factList(facts), operatorCounts(nodes)];
}

function aboutNodes(view, nodes) {
  const listed = someOf(nodes, MOST_ROWS, (node) => jump(view, node));
  return [
    counted(nodes.length, "node"),
    "selected",
    operatorCounts(nodes),
    section("Nodes", listed),
  ];
}

const KEYS = [
  ["Click", "Pick a node; open or close a block"],
  ["Shift-click", "Add a node or a whole block"],
  ["Drag, scroll", "Pan"],
  ["Ctrl-scroll, + −", "Zoom"],
  ["0", "Show everything"],
  ["Arrows", "Move to a neighbour; with Shift, pan"],
  ["Enter", "As a click"],
  ["Space", "As Shift-click"],
  ["Backspace", "Close the block around"],
  ["/", "Search"],
  ["n, p", "Next or previous change or fault"],
  ["s", "Show or hide shape arithmetic"],
  ["Escape", "Pick nothing"],
];

function aboutModel(view) {
  const { model } = view;
  const line = (text) => html("p", {}, text);
  const ports = (role) => model.leaves.filter((leaf) => leaf.role === role && leaf.isOuter);
  const listed = (leaves) => someOf(leaves, MOST_NEIGHBOURS, (leaf) => jump(view, leaf));
  return [
    model.title,
    "",
    factList(model.facts),
    section("Changed", listed(model.leaves.filter((leaf) => leaf.mark))),
    section("Other changes", someOf(model.unmarked, MOST_NEIGHBOURS, line)),
    section(
      view.colours.title,
      view.colours.remarks?.map(line),
      listed(view.colours.flagged ?? []),
    ),
    section("Inputs", listed(ports("input"))),
    section("Outputs", listed(ports("output"))),
    section("Mouse and keys", factList(KEYS)),
  ];
}

// `subject` is an item, or a list of nodes.
export function details(view, subject) {
  const about = Array.isArray(subject)
    ? aboutNodes
    : !subject.parent
      ? aboutModel
      : subject.members
        ? aboutGroup
        : aboutLeaf;
  const [title, subtitle, ...rest] = about(view, subject);
  const close = button("×", "Close the details", () => (view.describe(null), view.focus()));
  return present([
    html("header", {}, html("h3", {}, title), close),
    subtitle && html("div", { class: "ge-subtitle" }, breakable(subtitle)),
    rest,
  ]);
}
