// Lines and zones over a picture, in the source's own pixels, and drawing a new one.

const CLICK_PIXELS = 12; // on the screen: a shorter drag is a click

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export class Overlay {
  #svg;
  #onChange;
  #onFinish;
  #size = [1, 1];
  kind = null; // of the one being drawn
  points = [];

  constructor(svg, onChange, onFinish) {
    [this.#svg, this.#onChange, this.#onFinish] = [svg, onChange, onFinish];
    svg.addEventListener("pointerdown", (event) => this.#press(event));
    svg.addEventListener("pointermove", (event) => this.#sketch(event));
    svg.addEventListener("pointerup", (event) => this.#release(event));
  }

  show(width, height, boundaries) {
    this.#size = [width, height];
    this.#svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.#svg.querySelector(".placed").replaceChildren(...boundaries.map((one) => this.#mark(one)));
  }

  /** Begins a "line" or a "zone". With null, gives up the one begun. */
  begin(kind) {
    [this.kind, this.points] = [kind, []];
    this.#sketch();
    this.#onChange();
  }

  finish() {
    const { kind, points } = this;
    this.begin(null);
    this.#onFinish(kind, points);
  }

  /** The source's pixels in one of the screen's. */
  get #unit() {
    return 1 / (this.#svg.getScreenCTM()?.a || 1);
  }

  #pointOf(event) {
    const toSource = this.#svg.getScreenCTM().inverse();
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(toSource);
    return [x, y].map((value, axis) => Math.round(Math.min(Math.max(value, 0), this.#size[axis])));
  }

  #isNear([x1, y1], [x2, y2]) {
    return Math.hypot(x2 - x1, y2 - y1) < CLICK_PIXELS * this.#unit;
  }

  #press(event) {
    if (!this.kind || event.button) return;
    this.#svg.setPointerCapture(event.pointerId);
    if (!this.points.length) this.points.push(this.#pointOf(event));
    this.#sketch(event);
  }

  #release(event) {
    if (!this.kind || !this.points.length || event.button) return;
    const point = this.#pointOf(event);
    const isRepeat = this.#isNear(point, this.points[0]) || this.#isNear(point, this.points.at(-1));
    if (!isRepeat) this.points.push(point);
    const count = this.points.length;
    if (this.kind === "line" ? count === 2 : isRepeat && count > 2) return this.finish();
    this.#sketch();
    this.#onChange();
  }

  #sketch(event) {
    const marks = [];
    if (this.kind && this.points.length) {
      const points = event ? [...this.points, this.#pointOf(event)] : this.points;
      const dots = this.points.map(([cx, cy]) => shape("circle", { cx, cy, r: 5 * this.#unit }));
      marks.push(shape("g", { class: this.kind }, this.#outline(this.kind, points), ...dots));
    }
    this.#svg.querySelector(".sketch").replaceChildren(...marks);
  }

  #outline(kind, points) {
    return shape(kind === "zone" ? "polygon" : "polyline", { points: points.join(" ") });
  }

  #mark({ kind, name, points }) {
    const unit = this.#unit;
    const text = ([x, y], words) => shape("text", { x, y, "font-size": 14 * unit }, words);
    const middle = [0, 1].map((axis) => points.reduce((all, p) => all + p[axis], 0) / points.length);
    const outline = this.#outline(kind, points);
    if (kind === "zone") return shape("g", { class: kind }, outline, text(middle, name));

    // An arrow from the middle points the way that counts as "in".
    const [[x1, y1], [x2, y2]] = points;
    const heading = Math.atan2(y2 - y1, x2 - x1);
    const [cos, sin] = [Math.cos(heading) * unit, Math.sin(heading) * unit];
    const at = (along, inward) => [
      middle[0] + along * cos + inward * sin,
      middle[1] + along * sin - inward * cos,
    ];
    const arrow = this.#outline(kind, [middle, at(0, 26), at(-6, 18), at(0, 26), at(6, 18)]);
    const aside = 16 + 4 * name.length * Math.abs(Math.sin(heading));
    return shape("g", { class: kind }, outline, arrow, text(at(0, 40), "in"), text(at(0, -aside), name));
  }
}
