// Puts the boxes of one frame into rows, and orders each row so that few lines cross.
//
// A line that passes a row has a *stop* there. Lines from one source share their stops, so a mask
// that feeds thirty layers is one trunk with thirty branches.

const SWEEPS = 8;

function vertex(box, width) {
  return { box, width, row: 0, x: 0, above: [], below: [] };
}

// Marks the links that would close a cycle, and gives the vertices in topological order.
function withoutCycles(vertices) {
  const waiting = new Map(vertices.map((v) => [v, v.sources.length]));
  const sorted = [];
  const take = (v) => waiting.delete(v) && sorted.push(v);
  vertices.filter((v) => !v.sources.length).forEach(take);
  for (let at = 0; at < vertices.length; at++) {
    if (at === sorted.length) {
      const [first] = waiting.keys();
      const done = new Set(sorted.slice(0, at));
      for (const link of first.sources) link.backward = !done.has(link.tail);
      take(first);
    }
    for (const { head } of sorted[at].targets) {
      if (waiting.has(head) && !waiting.set(head, waiting.get(head) - 1).get(head)) take(head);
    }
  }
  return sorted;
}

function assignRows(vertices, links) {
  for (const v of vertices) Object.assign(v, { sources: [], targets: [], fed: 0, feeding: 0 });
  for (const link of links) {
    if (link.head) link.head.fed++;
    if (link.tail) link.tail.feeding++;
    if (link.head && link.tail) {
      link.head.sources.push(link);
      link.tail.targets.push(link);
    }
  }
  const sorted = withoutCycles(vertices);
  const forward = (some) => some.filter((link) => !link.backward);
  for (const v of sorted) v.row = Math.max(0, ...forward(v.sources).map((l) => l.tail.row)) + 1;
  // What is made early and needed late moves down to its reader, if no line grows by that.
  for (const v of sorted.toReversed()) {
    const rows = forward(v.targets).map((link) => link.head.row);
    if (rows.length && v.feeding >= v.fed) v.row = Math.min(...rows) - 1;
  }
  return Math.max(0, ...vertices.map((v) => v.row)) + 1;
}

// Gives each link its `stops`, from top to bottom, and joins neighbours by segments.
function addStops(rows, links) {
  const stops = new Map();
  const joined = new Map();
  const stopAt = (name, row) => {
    const key = `${row} ${name}`;
    if (!stops.has(key)) {
      stops.set(key, { ...vertex(null, 0), row });
      rows[row].push(stops.get(key));
    }
    return stops.get(key);
  };
  const join = (upper, upperOffset, lower, lowerOffset) => {
    if (!joined.has(lower)) joined.set(lower, new Map());
    if (joined.get(lower).get(upper) === upperOffset) return;
    joined.get(lower).set(upper, upperOffset);
    const segment = { upper, upperOffset, lower, lowerOffset };
    upper.below.push(segment);
    lower.above.push(segment);
  };
  for (const link of links) {
    const { tail, head, backward } = link;
    const first = backward ? head.row : tail ? tail.row + 1 : 0;
    const last = backward ? tail.row : head ? head.row - 1 : rows.length - 1;
    const name = `${backward ? "up" : "down"} ${link.net}`;
    link.stops = Array.from({ length: last - first + 1 }, (_, i) => stopAt(name, first + i));
    const way = link.stops.map((stop) => [stop, 0]);
    if (tail && !backward) way.unshift([tail, link.tailOffset]);
    if (head && !backward) way.push([head, link.headOffset]);
    for (let i = 1; i < way.length; i++) join(...way[i - 1], ...way[i]);
  }
}

// Where a segment's ends lie in their rows. A frame's ports count as fractions of a place.
export function upperPlace({ upper, upperOffset }) {
  return upper.index + (upperOffset && upperOffset / upper.width);
}

export function lowerPlace({ lower, lowerOffset }) {
  return lower.index + (lowerOffset && lowerOffset / lower.width);
}

export function crosses(a, b) {
  return (upperPlace(a) - upperPlace(b)) * (lowerPlace(a) - lowerPlace(b)) < 0;
}

function crossings(rows) {
  let count = 0;
  for (const row of rows) {
    const segments = row.flatMap((v) => v.below);
    for (let i = 0; i < segments.length; i++) {
      for (let j = 0; j < i; j++) count += crosses(segments[i], segments[j]);
    }
  }
  return count;
}

function renumber(row) {
  row.forEach((v, index) => (v.index = index));
}

// Sorts by the mean place of the neighbours on one side. A vertex with none stays where it is.
function sortRow(row, side, place) {
  const mean = (v) => v[side].reduce((sum, s) => sum + place(s), 0) / v[side].length;
  const movable = row.filter((v) => v[side].length).map((v) => [mean(v), v]);
  movable.sort((a, b) => b[0] - a[0] || b[1].index - a[1].index);
  row.forEach((v, index) => (row[index] = v[side].length ? movable.pop()[1] : v));
  renumber(row);
}

function orderRows(rows) {
  rows.forEach(renumber);
  let best = { count: Infinity };
  for (let sweep = 0; sweep < SWEEPS && best.count; sweep++) {
    if (sweep % 2) for (const row of rows.toReversed()) sortRow(row, "below", lowerPlace);
    else for (const row of rows) sortRow(row, "above", upperPlace);
    const count = crossings(rows);
    if (count < best.count) best = { count, rows: rows.map((row) => [...row]) };
  }
  best.rows.forEach(renumber);
  return best.rows;
}

// The first row has the stops of what enters the frame, and the last of what leaves it.
export function layered(boxes, links) {
  const vertices = new Map(boxes.map((box) => [box, vertex(box, box.width)]));
  for (const link of links)
    [link.tail, link.head] = [vertices.get(link.from), vertices.get(link.to)];
  const rows = Array.from({ length: assignRows([...vertices.values()], links) + 1 }, () => []);
  for (const v of vertices.values()) rows[v.row].push(v);
  addStops(rows, links);
  return orderRows(rows);
}
