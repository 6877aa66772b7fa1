// The keyboard, while the picture has the focus.

const DIRECTIONS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };
const PAN_STEP = 80;

// Up and down follow the lines where there are any. Otherwise it is the nearest box that way.
function neighbour(scene, box, [right, down]) {
  const middle = (b) => [b.left + b.width / 2, b.top + (b.members ? 0 : b.height / 2)];
  const [x, y] = middle(box);
  const links = scene.frames.flatMap((frame) => frame.links);
  const linked = new Set(
    down > 0
      ? links.filter((link) => link.source === box).flatMap((link) => [...link.targets])
      : links.filter((link) => down && link.targets.has(box)).map((link) => link.source),
  );
  let best = { distance: Infinity };
  for (const other of linked.size ? linked : scene.tiles) {
    const [dx, dy] = [middle(other)[0] - x, middle(other)[1] - y];
    const [along, across] = [dx * right + dy * down, Math.abs(dx * down + dy * right)];
    const distance = Math.abs(along) + across * (linked.size ? 0.5 : 3);
    if ((linked.size || along > 1) && distance < best.distance) best = { distance, other };
  }
  return best.other;
}

function arrow(view, direction, pans) {
  if (pans) return view.camera.pan(...direction.map((sign) => -sign * PAN_STEP));
  const from = view.scene.boxes.get(view.cursor);
  const to = from ? neighbour(view.scene, from, direction) : view.centralBox();
  if (to) view.moveCursor(to);
}

// Gives whether the key means anything here.
export function handleKey(view, event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return false;
  const box = view.scene.boxes.get(view.cursor);
  const frame = box?.members ? box : box?.parent;
  const actions = {
    Enter: () => box && view.activate(box.item, event.shiftKey),
    " ": () => box && view.activate(box.item, true),
    Backspace: () => frame?.parent && view.toggle(frame.item),
    Escape: () => view.select([]),
    "/": () => view.search.input.select(),
    "+": () => view.camera.zoom(1.25),
    "=": () => view.camera.zoom(1.25),
    "-": () => view.camera.zoom(0.8),
    0: () => view.camera.fit(view.scene.root),
    n: () => view.step(1),
    p: () => view.step(-1),
    s: () => view.showSizes(!view.showsSizes),
    "?": () => view.describe(view.model.root),
  };
  if (event.key in DIRECTIONS) arrow(view, DIRECTIONS[event.key], event.shiftKey);
  else if (event.key in actions) actions[event.key]();
  else return false;
  return true;
}
