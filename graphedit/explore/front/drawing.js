// A scene as SVG. Each box keeps its `element`.

import { svg } from "./dom.js";
import { HEADER } from "./frame.js";
import { INSET, LINE } from "./labels.js";

const SIGNS = { added: "+", removed: "−", changed: "~" };
const ARROW = 5;

function pathThrough(points, left, top, hasArrow) {
  const at = points.map(([x, y]) => [left + x, top + y]);
  at.at(-1)[1] -= hasArrow ? ARROW : 0;
  let path = `M${at[0]}`;
  for (let i = 1; i < at.length; i++) {
    const [[x0, y0], [x, y]] = [at[i - 1], at[i]];
    // A line that runs against the flow turns below its source, and again above its target.
    const turn = i === at.length - 1 ? -12 : 12;
    if (Math.abs(x - x0) < 0.1) path += `L${x},${y}`;
    else if (points[i][1] === points[i - 1][1])
      path += `C${x0},${y0 + turn} ${x},${y + turn} ${x},${y}`;
    else path += `C${x0},${(y0 + y) / 2} ${x},${(y0 + y) / 2} ${x},${y}`;
  }
  return [path, at.at(-1)];
}

// Links that share a trunk are one path, which is then no darker than a single line.
function drawLinks(links, classes, tip) {
  return svg(
    "g",
    { class: `ge-link ${classes}` },
    tip && svg("title", {}, tip),
    svg("path", { d: links.map((link) => link.line).join("") }),
    svg("path", { class: "ge-arrow", d: links.map((link) => link.arrow).join("") }),
  );
}

function drawNets(frame, model) {
  for (const link of frame.links) {
    const hasArrow = link.to && !link.to.members;
    const [line, end] = pathThrough(link.points, frame.left, frame.top, hasArrow);
    Object.assign(link, { line, arrow: hasArrow ? `M${end}m-3,0h6l-3,${ARROW}z` : "" });
  }
  const nets = Map.groupBy(frame.links, (link) => `${Boolean(link.isImplicit)} ${link.net}`);
  return [...nets.values()].map((links) => {
    const ids = [...new Set(links.flatMap((link) => [...link.tensors]))];
    const said = ids
      .slice(0, 8)
      .map((id) => `${model.tensors[id].name}: ${model.tensors[id].type}`);
    const tip = said.join("\n") + (ids.length > said.length ? "\n…" : "");
    return drawLinks(links, links[0].isImplicit ? "ge-implicit" : "", tip);
  });
}

// The links that begin or end at these boxes, to lie over the rest.
export function drawLit(scene, boxes) {
  const isLit = (link) => boxes.has(link.source) || [...link.targets].some((box) => boxes.has(box));
  return drawLinks(scene.frames.flatMap((frame) => frame.links).filter(isLit), "ge-lit");
}

function badge(kind, text, x) {
  const width = 9 + 6.5 * text.length;
  return svg(
    "g",
    { class: `ge-badge ge-${kind}`, transform: `translate(${x - width},-7)` },
    svg("rect", { width, height: 14, rx: 7 }),
    svg("text", { x: width / 2, y: 10.5 }, text),
  );
}

function markOf(item) {
  const marks = item.leaves.map((leaf) => leaf.mark).filter(Boolean);
  if (!marks.length) return null;
  const kind = marks.every((mark) => mark.kind === marks[0].kind) ? marks[0].kind : "changed";
  return { kind, text: SIGNS[kind] + (item.type === "group" ? marks.length : "") };
}

// From afar a box shows its title alone, as large as there is room for.
function titleFromAfar({ label, item, members, width, height }) {
  const indent = 13 * (item.type === "group");
  const wide = label.titleWidth - indent;
  const grow = Math.min(
    members ? 1.6 : 2.7,
    (width - 10 - 2 * indent * Boolean(members)) / wide,
    height / 15,
  );
  const [x, y] = members
    ? [INSET + indent, 20]
    : [(width - wide * grow) / 2, height / 2 + 4.3 * grow];
  return `translate(${x}px,${y}px) scale(${grow}) translate(${-INSET - indent}px,-16px)`;
}

function heading(box) {
  const { title, titleWidth, aside } = box.label;
  const isGroup = box.item.type === "group";
  const chevron = box.members ? "m0,10.5l4,4l4,-4" : "m2,8l4,4l-4,4";
  return [
    isGroup && svg("path", { class: "ge-chevron", d: `M${INSET},0${chevron}` }),
    svg("text", { class: "ge-title", x: INSET + 13 * isGroup, y: 16 }, title),
    aside && svg("text", { class: "ge-line ge-faint", x: INSET + titleWidth + 8, y: 16 }, aside),
  ];
}

function boxElement(box, classes, ...children) {
  const { item } = box;
  const name = item.type === "group" ? item.title : `${item.op ?? item.role} ${item.name}`.trim();
  const attributes = {
    class: classes,
    transform: `translate(${box.left},${box.top})`,
    role: "treeitem",
    "aria-label": name,
    "aria-level": box.depth,
    "aria-expanded": item.type === "group" && String(Boolean(box.members)),
    "data-key": item.key,
  };
  box.element = svg("g", attributes, svg("title", {}, item.path || name), children);
  box.element.style.setProperty("--afar", titleFromAfar(box));
  return box.element;
}

function drawTile(box, paint) {
  const { item, width, height } = box;
  const mark = markOf(item);
  const rx = item.type === "port" ? 11 : 5;
  const isStack = item.kind === "repeat";
  const element = boxElement(
    box,
    `ge-box ge-${item.type} ${mark ? `ge-${mark.kind}` : ""} ${item.hidden ? "ge-sizes" : ""}`,
    isStack &&
      [6, 3].map((by) => svg("rect", { class: "ge-sheet", x: by, y: by, width, height, rx })),
    svg("rect", {
      class: "ge-ring",
      x: -3,
      y: -3,
      width: width + 6,
      height: height + 6,
      rx: rx + 3,
    }),
    svg("rect", { class: "ge-face", width, height, rx }),
    heading(box),
    box.label.lines.map(([line, style], i) =>
      svg("text", { class: style, x: INSET, y: 16 + LINE * (i + 1) }, line),
    ),
    mark && badge(mark.kind, mark.text, width + 5),
  );
  for (const [name, value] of Object.entries(paint(item))) element.style.setProperty(name, value);
  return element;
}

// It lies over the lines, which its border lies under.
function drawHeader(frame) {
  return boxElement(
    frame,
    `ge-header ge-shade-${frame.depth % 2}`,
    svg("rect", { class: "ge-grip", width: frame.width, height: HEADER, rx: 7 }),
    heading(frame),
  );
}

// `paint` gives an item's colour, as CSS variables.
export function drawScene(scene, model, paint) {
  const frames = scene.frames.toReversed();
  const border = ({ left: x, top: y, width, height, item, depth }) =>
    svg("rect", {
      class: `ge-frame ge-${item.kind} ge-shade-${depth % 2}`,
      x,
      y,
      width,
      height,
      rx: 7,
    });
  const links = frames.flatMap((frame) => drawNets(frame, model));
  const boxes = [...scene.boxes.values()].slice(1);
  return [
    svg("g", {}, frames.slice(1).map(border)),
    svg("g", {}, links),
    svg("g", { class: "ge-lit" }),
    svg(
      "g",
      {},
      boxes.map((box) => (box.members ? drawHeader(box) : drawTile(box, paint))),
    ),
  ];
}
