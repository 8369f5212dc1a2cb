// What is drawn over a picture: its lines and zones, and the point of each box that they go by.
// Points here are fractions of the picture, so a drawing survives a change of its size.

const USUAL_BOX = [0.16, 0.16]; // its width and height, until the picture has shown any
const BOXES_KEPT = 200;
const SNAP = 8; // on the screen: a corner this near an edge goes onto it, where cut-off boxes end

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Overlay {
  svg;
  size = [1, 1]; // the source's width and height
  #boxSizes = []; // of the latest boxes

  constructor(svg) {
    this.svg = svg;
  }

  resize(width, height) {
    this.size = [width, height];
    this.svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  }

  showPlaced(boundaries) {
    this.#fill(".placed", boundaries.map((one) => this.#mark(one)));
  }

  showDraft(draft) {
    const handles = (draft?.points ?? []).map((point) => this.#dot(point, 9));
    this.#fill(".sketch", handles.length ? [this.#mark({ ...draft, name: "" }, handles)] : []);
  }

  showAnchors(boxes, anchors) {
    const dots = boxes.flatMap(([left, top, right, bottom]) =>
      anchors.map((anchor) => this.#dot([(left + right) / 2, anchor === "bottom" ? bottom : (top + bottom) / 2], 5)),
    );
    this.#fill(".anchors", dots);
  }

  noteBoxes(boxes) {
    const sizes = boxes.map(([left, top, right, bottom]) => [right - left, bottom - top]);
    this.#boxSizes = [...this.#boxSizes, ...sizes].slice(-BOXES_KEPT);
  }

  /** Whether a line runs along an edge with no room beyond it for the anchor of a usual, whole box. */
  isNearEdge({ kind, points, anchor }) {
    if (kind !== "line" || points.length < 2) return false;
    const axis = Number(Math.abs(points[0][1] - points[1][1]) < Math.abs(points[0][0] - points[1][0])); // across it
    const sizes = this.#boxSizes.map((size) => size[axis]).sort((a, b) => a - b);
    const size = sizes[sizes.length >> 1] ?? USUAL_BOX[axis];
    // Feet are seen right down to the bottom edge, but never at the top.
    const before = axis && anchor === "bottom" ? size : size / 2;
    const places = points.map((point) => point[axis]);
    return Math.max(...places) <= before || Math.min(...places) >= 1 - (size - before);
  }

  pointOf({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.svg.getScreenCTM().inverse());
    const snap = SNAP * this.#unit;
    const share = (value, side) => (value < snap ? 0 : value > side - snap ? 1 : value / side);
    return [share(x, this.size[0]), share(y, this.size[1])];
  }

  /** In the screen's pixels. */
  distance(from, to) {
    return Math.hypot(...this.toPixels([to[0] - from[0], to[1] - from[1]])) / this.#unit;
  }

  toPixels(point) {
    return point.map((share, axis) => share * this.size[axis]);
  }

  /** The source's pixels in one of the screen's. */
  get #unit() {
    return 1 / (this.svg.getScreenCTM()?.a || 1);
  }

  /** Replaces a layer's marks, and moves their words inside the picture. */
  #fill(layer, marks) {
    this.svg.querySelector(layer).replaceChildren(...marks);
    const margin = 3 * this.#unit;
    for (const text of this.svg.querySelectorAll(`${layer} text`)) {
      const { x, y, width, height } = text.getBBox();
      const shift = (start, length, axis) => clamp(start, margin, this.size[axis] - length - margin) - start;
      text.setAttribute("dx", shift(x, width, 0));
      text.setAttribute("dy", shift(y, height, 1));
    }
  }

  #dot(point, radius) {
    const [cx, cy] = this.toPixels(point);
    return shape("circle", { cx, cy, r: radius * this.#unit });
  }

  #mark({ kind, name, points: shares }, handles = []) {
    const [unit, points] = [this.#unit, shares.map((point) => this.toPixels(point))];
    const group = (...marks) => shape("g", { class: kind }, ...marks, ...handles);
    const text = ([x, y], words) => shape("text", { x, y, "font-size": 14 * unit }, words);
    const middle = [0, 1].map((axis) => points.reduce((all, p) => all + p[axis], 0) / points.length);
    const outline = shape(kind === "zone" ? "polygon" : "polyline", { points: points.join(" ") });
    if (kind === "zone" || points.length < 2) return group(outline, text(middle, name));

    // An arrow from the middle points the way that counts as "in".
    const [[x1, y1], [x2, y2]] = points;
    const heading = Math.atan2(y2 - y1, x2 - x1);
    const [cos, sin] = [Math.cos(heading) * unit, Math.sin(heading) * unit];
    const at = (along, inward) => [middle[0] + along * cos + inward * sin, middle[1] + along * sin - inward * cos];
    const arrow = [middle, at(0, 26), at(-6, 18), at(0, 26), at(6, 18)].join(" ");
    const aside = 16 + 4 * name.length * Math.abs(Math.sin(heading));
    const words = [text(at(0, 40), "in"), text(at(0, -aside), name)];
    return group(outline, shape("polyline", { class: "arrow", points: arrow }), ...words);
  }
}
