// Drawing or changing a line or zone. The drawing stays until the server has taken it.

import { element, setText } from "./common.js";

export const EDGE_WARNING = "Too near the edge to count well: people must be seen on both sides of a line.";
const REACH = 22; // on the screen: a press this near a corner takes hold of it
const CORNERS = { line: 2, zone: 3 }; // the fewest

export class Editor {
  draft = null; // kind and points, and the name of the one that it replaces
  #form;
  #overlay;
  #onChange;
  #earlier = []; // its points before each step
  #held = null; // the corner being dragged, and whether the press began a line
  #refusal = "";

  constructor(form, overlay, onChange, save) {
    [this.#form, this.#overlay, this.#onChange] = [form, overlay, onChange];
    overlay.svg.onpointerdown = (event) => this.#press(event);
    overlay.svg.onpointermove = (event) => this.#drag(event);
    overlay.svg.onlostpointercapture = () => (this.#held = null);
    const { undo, reverse, cancel } = form.elements;
    undo.onclick = () => this.#setPoints(this.#earlier.pop());
    reverse.onclick = () => this.#step([...this.draft.points].reverse());
    cancel.onclick = () => this.#close();
    form.onchange = () => this.#show();
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#submit(save);
    };
  }

  get anchor() {
    return this.#form.elements.anchor.value;
  }

  /** With only a kind, begins a new one. */
  open({ kind, name = "", points = [], anchor = "bottom", classes = null }, labels) {
    [this.draft, this.#earlier] = [{ kind, points, replaces: name }, []];
    const { elements } = this.#form;
    [elements.title.value, elements.anchor.value, elements.reverse.hidden] = [name, anchor, kind !== "line"];
    const choices = [...new Set([...(classes ?? []), ...labels])].map((label) => {
      const box = Object.assign(element("input"), { type: "checkbox", value: label });
      box.checked = classes?.includes(label);
      return element("label", "", box, label);
    });
    this.#form.querySelector(".choices").replaceChildren(...choices);
    this.#setPoints(points);
  }

  #close() {
    this.draft = null;
    this.#show();
  }

  get #classes() {
    const chosen = [...this.#form.querySelectorAll(".choices :checked")].map((box) => box.value);
    return chosen.length ? chosen : null;
  }

  async #submit(save) {
    const { draft } = this;
    const values = {
      name: this.#form.elements.title.value.trim() || undefined,
      points: draft.points.map((point) => this.#overlay.toPixels(point).map(Math.round)),
      size: this.#overlay.size,
      anchor: this.anchor,
      classes: this.#classes,
    };
    draft.isSaving = true;
    this.#show();
    const error = await save(draft, values).then(() => null, (error) => error);
    draft.isSaving = false;
    if (draft !== this.draft) return; // it was cancelled meanwhile
    if (!error) return this.#close();
    this.#refusal = `Not saved. ${error.message}`;
    this.#show();
  }

  #press(event) {
    if (!this.draft || event.button || !event.isPrimary) return;
    const { kind, points, replaces } = this.draft;
    const point = this.#overlay.pointOf(event);
    const away = points.map((corner) => this.#overlay.distance(corner, point));
    let index = away.indexOf(Math.min(...away));
    if (away[index] < REACH) {
      this.#held = { index, from: point };
    } else if (kind === "zone" || points.length < 2) {
      index = replaces ? this.#nearestSide(away) + 1 : points.length;
      this.#step([...points.slice(0, index), point, ...points.slice(index)]);
      // Dragging from a line's first end draws its second.
      this.#held = { index: kind === "line" ? 1 : index, from: point, isNoted: true };
    }
    this.#overlay.svg.setPointerCapture(event.pointerId);
  }

  /** The side that grows least by a detour to a point, given how far each corner is from it. */
  #nearestSide(away) {
    const detours = this.draft.points.map((corner, index, all) => {
      const next = (index + 1) % all.length;
      return away[index] + away[next] - this.#overlay.distance(corner, all[next]);
    });
    return detours.indexOf(Math.min(...detours));
  }

  #drag(event) {
    const held = this.#held;
    if (!held || !this.draft || !event.isPrimary) return;
    const point = this.#overlay.pointOf(event);
    held.hasMoved ||= this.#overlay.distance(held.from, point) > REACH / 3; // a tap trembles
    if (!held.hasMoved) return;
    if (!held.isNoted) this.#earlier.push(this.draft.points);
    held.isNoted = true;
    this.#setPoints(Object.assign([...this.draft.points], { [held.index]: point }));
  }

  #step(points) {
    this.#earlier.push(this.draft.points);
    this.#setPoints(points);
  }

  #setPoints(points) {
    [this.draft.points, this.#refusal] = [points, ""];
    this.#show();
  }

  #show() {
    const { draft } = this;
    this.#form.hidden = !draft;
    this.#onChange();
    if (!draft) return;
    const { undo, reverse, save } = this.#form.elements;
    const isWhole = draft.points.length >= CORNERS[draft.kind];
    [undo.disabled, reverse.disabled, save.disabled] = [!this.#earlier.length, !isWhole, !isWhole || draft.isSaving];
    const hint = this.#form.querySelector(".hint");
    const warning = this.#overlay.isNearEdge({ ...draft, anchor: this.anchor }) ? EDGE_WARNING : "";
    hint.dataset.tone = this.#refusal ? "error" : warning && "warning";
    setText(hint, this.#refusal || warning || this.#advice(isWhole));
    setText(this.#form.querySelector(".chosen"), this.#classes?.join(", ") ?? "every class");
  }

  #advice(isWhole) {
    const isLine = this.draft.kind === "line";
    const dot = `The dot on each box must ${isLine ? "cross it" : "be inside"}.`;
    if (isLine) return isWhole ? `Drag an end to move it. ${dot}` : `Drag across the picture, or tap both ends. ${dot}`;
    return isWhole ? `Drag a corner to move it, or tap to add one. ${dot}` : `Tap each corner in turn. ${dot}`;
  }
}
