// Lays out one open group, whose inner frames are laid out already.
//
// A box's x and y are those of its top left corner in the frame. A link gets its `points`.

import { placeColumns } from "./columns.js";
import { layered } from "./layering.js";

export const HEADER = 24;
const PADDING = 12;
const ROW_GAP = 20;
const LONGEST_ROW = 760;
const ARROW_GAP = 11;

// Boxes that no line touches, such as a list of inputs, fill lines as words do.
function flow(boxes, top, most) {
  let [x, y, bottom, right] = [0, top, top, 0];
  for (const box of boxes) {
    if (x && x + box.width > most) [x, y] = [0, bottom + 10];
    [box.x, box.y] = [x, y];
    [x, bottom] = [x + box.width + 12, Math.max(bottom, y + box.height)];
    right = Math.max(right, x - 12);
  }
  return { right, bottom };
}

// A line that runs far sideways needs more room to turn in.
function gapAbove(row) {
  const reach = (s) => Math.abs(s.upper.x + s.upperOffset - s.lower.x - s.lowerOffset);
  const widest = Math.max(0, ...row.flatMap((v) => v.above).map(reach));
  return ROW_GAP + Math.min(40, widest / 14);
}

function stack(rows, top) {
  let y = top;
  rows.forEach((row, index) => {
    const isEdge = index === 0 || index === rows.length - 1;
    if (index) y += row.some((v) => v.above.length) || !(isEdge || index === 1) ? gapAbove(row) : 8;
    const height = Math.max(0, ...row.map((v) => v.box?.height ?? 0));
    for (const v of row) {
      [v.top, v.bottom] = [y, y + height];
      if (v.box) [v.box.x, v.box.y] = [v.x - v.width / 2, y];
    }
    y += height;
  });
  return y;
}

// Arrows meet a box as near to where they come from as its width allows, and never at one spot.
function spreadArrivals(links) {
  const arriving = Map.groupBy(
    links.filter((link) => link.to && !link.to.members),
    (link) => link.head,
  );
  for (const [head, some] of arriving) {
    const origin = (link) =>
      link.stops.at(link.backward ? 0 : -1)?.x ?? link.tail.x + link.tailOffset;
    some.sort((a, b) => origin(a) - origin(b));
    const reach = Math.max(head.width / 2 - 14, 0);
    const gap = Math.min(ARROW_GAP, (2 * reach) / some.length);
    let least = -reach;
    some.forEach((link, index) => {
      const most = reach - gap * (some.length - 1 - index);
      link.headOffset = Math.max(least, Math.min(most, origin(link) - head.x));
      least = link.headOffset + gap;
    });
  }
}

function route(link, frame) {
  const { tail, head, backward } = link;
  const through = link.stops.flatMap(({ x, top, bottom }) => [
    [x, top],
    [x, bottom],
  ]);
  const [start, end] = [tail && tail.x + link.tailOffset, head && head.x + link.headOffset];
  return [
    ...(tail
      ? [
          [start, tail.top + tail.box.height],
          [start, tail.bottom],
        ]
      : [[through[0][0], 0]]),
    ...(backward ? through.reverse() : through),
    head ? [end, head.top] : [through.at(-1)[0], frame.height],
  ];
}

export function layOut(frame) {
  const { members, links } = frame;
  const offset = (box, side, net) => (box?.members ? box[side].get(net) - box.width / 2 : 0);
  for (const link of links) {
    link.tailOffset = offset(link.from, "exits", link.net);
    link.headOffset = offset(link.to, "entries", link.net);
  }
  const linked = new Set(links.flatMap((link) => [link.from, link.to]));
  const rows = layered(
    members.filter((box) => linked.has(box)),
    links,
  );
  placeColumns(rows);

  const vertices = rows.flat();
  const left = vertices.reduce((x, v) => Math.min(x, v.x - v.width / 2), Infinity);
  const span = vertices.reduce((x, v) => Math.max(x, v.x + v.width / 2 - left), 0);
  const loose = members.filter((box) => !linked.has(box));
  const top = frame.parent ? HEADER - 6 : 0;
  const apart = flow(loose, top + 12, vertices.length ? Math.max(span / 2, 320) : LONGEST_ROW);
  const inner = span + apart.right + (span && apart.right ? 2 * PADDING : 0);
  frame.width = Math.max(inner + 2 * PADDING, frame.label?.titleWidth + 2 * PADDING || 0);
  const margin = (frame.width - inner) / 2;
  for (const v of vertices) v.x += margin - left;
  for (const box of loose) box.x += margin + inner - apart.right;
  frame.height = Math.max(stack(rows, top) + 2, loose.length ? apart.bottom + PADDING : 0);

  spreadArrivals(links);
  [frame.entries, frame.exits] = [new Map(), new Map()];
  for (const link of links) {
    link.points = route(link, frame);
    if (!link.from) frame.entries.set(link.net, link.points[0][0]);
    if (!link.to) frame.exits.set(link.net, link.points.at(-1)[0]);
  }
}
