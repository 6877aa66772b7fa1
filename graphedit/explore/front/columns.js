// Gives each vertex of ordered rows its x. Chains are first made straight, and then move as one.

import { crosses, lowerPlace, upperPlace } from "./layering.js";

const ROUNDS = 40;

function gapBetween(left, right) {
  const isStop = !left.box + !right.box;
  return (left.width + right.width) / 2 + [16, 13, 8][isStop];
}

// How far a segment is from the middle of those that share an end with it.
function offCentre(segment) {
  const off = (others, place) =>
    Math.abs(place(segment) - others.reduce((sum, s) => sum + place(s), 0) / others.length);
  return off(segment.upper.below, lowerPlace) + off(segment.lower.above, upperPlace);
}

// Long lines come first, then lines between boxes. No two that are chosen cross or share an end.
function straightSegments(row) {
  const priority = ({ upper, lower }) => [1, 2, 0][!upper.box + !lower.box];
  const ranked = row.flatMap((v) => v.above).map((s) => [priority(s), offCentre(s), s]);
  const chosen = [];
  for (const [, , segment] of ranked.sort((a, b) => a[0] - b[0] || a[1] - b[1])) {
    const clashes = (other) =>
      other.upper === segment.upper || other.lower === segment.lower || crosses(other, segment);
    if (!chosen.some(clashes)) chosen.push(segment);
  }
  return chosen;
}

// Each vertex gets its `column`, and its `shift` from that column's x.
function formColumns(rows) {
  const columns = [];
  for (const row of rows) {
    for (const { upper, upperOffset, lower, lowerOffset } of straightSegments(row)) {
      lower.column = upper.column;
      lower.shift = upper.shift + upperOffset - lowerOffset;
    }
    for (const v of row.filter((each) => !each.column)) {
      columns.push((v.column = { x: 0, left: [], right: [], pulls: [] }));
      v.shift = 0;
    }
    for (let i = 1; i < row.length; i++) {
      const [left, right] = [row[i - 1], row[i]];
      const distance = gapBetween(left, right) + left.shift - right.shift;
      left.column.right.push([right.column, distance]);
      right.column.left.push([left.column, distance]);
    }
    for (const { upper, upperOffset, lower, lowerOffset } of row.flatMap((v) => v.above)) {
      if (upper.column === lower.column) continue;
      const distance = upper.shift + upperOffset - lower.shift - lowerOffset;
      lower.column.pulls.push([upper.column, distance]);
      upper.column.pulls.push([lower.column, -distance]);
    }
  }
  return columns;
}

function leftToRight(columns) {
  const waiting = new Map(columns.map((column) => [column, column.left.length]));
  const sorted = columns.filter((column) => !column.left.length);
  for (const column of sorted) {
    for (const [next] of column.right) {
      if (!waiting.set(next, waiting.get(next) - 1).get(next)) sorted.push(next);
    }
  }
  return sorted;
}

function lowest(column) {
  return column.left.reduce((x, [other, gap]) => Math.max(x, other.x + gap), -Infinity);
}

function highest(column) {
  return column.right.reduce((x, [other, gap]) => Math.min(x, other.x - gap), Infinity);
}

export function placeColumns(rows) {
  const columns = leftToRight(formColumns(rows));
  // Packed to the left and packed to the right both leave room enough, and so does their mean.
  for (const column of columns) column.packed = column.x = Math.max(0, lowest(column));
  for (const column of columns.toReversed()) column.x = Math.min(0, highest(column));
  for (const column of columns) column.x = (column.x + column.packed) / 2;
  const pulled = columns.filter((column) => column.pulls.length);
  for (let round = 0; round < ROUNDS; round++) {
    for (const column of pulled.reverse()) {
      const sum = column.pulls.reduce((total, [other, distance]) => total + other.x + distance, 0);
      column.x = Math.max(lowest(column), Math.min(highest(column), sum / column.pulls.length));
    }
  }
  for (const v of rows.flat()) v.x = v.column.x + v.shift;
}
