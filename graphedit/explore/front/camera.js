// Which part of the scene is on screen, and the gestures that change that.

const [FARTHEST, NEAREST] = [0.03, 3];
// From the first scale on, all text is legible. From the second on, titles are if they fill their boxes.
const LEGIBLE = 0.6;
const TITLES_LEGIBLE = 0.24;
const MARGIN = 14;
const DRAG = 4;

export class Camera {
  x = 0;
  y = 0;
  scale = 1;
  // Whether the last press was a drag, and so no click.
  dragged = false;
  // Until it is moved, it keeps the whole scene in sight as the window changes.
  moved = false;
  #pointers = new Map();

  constructor(canvas, world, takesWheel) {
    Object.assign(this, { canvas, world });
    canvas.addEventListener("pointerdown", (event) => this.#press(event));
    canvas.addEventListener("pointermove", (event) => this.#drag(event));
    for (const end of ["pointerup", "pointercancel"]) {
      canvas.addEventListener(end, (event) => this.#pointers.delete(event.pointerId));
    }
    const wheel = (event) => (event.ctrlKey || event.metaKey || takesWheel()) && this.#wheel(event);
    canvas.addEventListener("wheel", wheel, { passive: false });
  }

  get size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  set(x, y, scale = this.scale) {
    Object.assign(this, { x, y, scale, moved: true });
    this.world.setAttribute("transform", `translate(${x},${y}) scale(${scale})`);
    this.world.classList.toggle("ge-far", scale < LEGIBLE - 0.001);
  }

  pan(right, down) {
    this.set(this.x + right, this.y + down);
  }

  zoom(factor, [x, y] = this.size.map((side) => side / 2)) {
    const scale = Math.max(FARTHEST, Math.min(NEAREST, this.scale * factor));
    const grown = scale / this.scale;
    this.set(x - (x - this.x) * grown, y - (y - this.y) * grown, scale);
  }

  // Where the middle of the box's top edge is on screen.
  spotOf(box) {
    return [this.x + (box.left + box.width / 2) * this.scale, this.y + box.top * this.scale];
  }

  pin(box, [x, y]) {
    const [nowX, nowY] = this.spotOf(box);
    this.pan(x - nowX, y - nowY);
  }

  #scaleFor(box) {
    const [width, height] = this.size.map((side) => side - 2 * MARGIN);
    return Math.max(FARTHEST, Math.min(width / box.width, height / box.height));
  }

  centre(box, scale) {
    const [width, height] = this.size;
    this.set(0, 0, scale);
    this.pin(box, [width / 2, Math.max(MARGIN, (height - box.height * scale) / 2)]);
  }

  fit(box) {
    this.centre(box, Math.min(1.1, this.#scaleFor(box)));
  }

  // The scale that shows all of the box. One too large for that is to be read from its top.
  readingScale(box) {
    const whole = this.#scaleFor(box);
    return whole < TITLES_LEGIBLE ? LEGIBLE + 0.1 : Math.min(1.1, whole);
  }

  // Brings the box into sight by the least move. It zooms out to fit, and in if nothing is legible.
  show(box, zooms = true) {
    const best = zooms ? this.readingScale(box) : this.scale;
    const scale = Math.min(best, this.scale < LEGIBLE ? 0.9 : this.scale);
    this.zoom(scale / this.scale, this.spotOf(box));
    const [[x, y], [width, height]] = [this.spotOf(box), this.size];
    const half = (box.width * scale) / 2 + MARGIN;
    const across = 2 * half > width ? width / 2 : Math.max(half, Math.min(width - half, x));
    this.pin(box, [across, Math.max(MARGIN, Math.min(height - MARGIN - box.height * scale, y))]);
  }

  #local({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  #press(event) {
    if (event.button > 1) return;
    this.dragged = false;
    this.#pointers.set(event.pointerId, this.#local(event));
  }

  #drag(event) {
    if (!event.buttons) this.#pointers.delete(event.pointerId);
    const last = this.#pointers.get(event.pointerId);
    if (!last) return;
    const now = this.#local(event);
    const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    if (!this.dragged && apart(last, now) < DRAG) return;
    this.dragged = true;
    this.canvas.setPointerCapture(event.pointerId);
    const other = [...this.#pointers.values()].find((spot) => spot !== last);
    if (other) this.zoom(apart(now, other) / (apart(last, other) || 1), other);
    else this.pan(now[0] - last[0], now[1] - last[1]);
    this.#pointers.set(event.pointerId, now);
  }

  #wheel(event) {
    event.preventDefault();
    const step = event.deltaMode ? 24 : 1;
    const [right, down] = [event.deltaX * step, event.deltaY * step];
    if (event.ctrlKey || event.metaKey) {
      this.zoom(Math.exp(-Math.max(-30, Math.min(30, down)) / 120), this.#local(event));
    } else if (event.shiftKey) this.pan(-right - down, 0);
    else this.pan(-right, -down);
  }
}
