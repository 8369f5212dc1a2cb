// One source's card: its picture, its counts, and its lines and zones.

import { element, fromTemplate, request, setText, sleep, sum } from "./common.js";
import { EDGE_WARNING, Editor } from "./editor.js";
import { Overlay } from "./overlay.js";

const NOTICES = { connecting: "Connecting…", down: "No frames. Still trying…" };
const ANCHORS = { bottom: "by the feet", center: "by the centre" };

export class Camera {
  card = fromTemplate("camera");
  #name;
  #source; // its latest status
  #model;
  #boundaries = []; // with their points as fractions of the picture
  #boxes = []; // of the picture that is shown
  #frame = 0; // its number
  #overlay = new Overlay(this.#part(".overlay"));
  #editor;
  #rows = new Map(); // of its lines and zones, by id
  #isOnScreen = false;

  constructor(name) {
    this.#name = this.#part(".name").textContent = name;
    const save = ({ kind, replaces }, values) =>
      replaces ? this.#change("PATCH", { name: replaces }, values) : this.#change("POST", {}, { kind, ...values });
    this.#editor = new Editor(this.#part(".editor"), this.#overlay, () => this.#draw(), save);
    for (const button of this.card.querySelectorAll("[data-kind]")) {
      button.onclick = () => this.#edit({ kind: button.dataset.kind });
    }
    new IntersectionObserver((seen) => (this.#isOnScreen = seen.at(-1).isIntersecting)).observe(this.#part(".view"));
  }

  show(source, model) {
    if (model !== this.#model) this.#frame = 0; // a new start numbers its frames anew
    [this.#source, this.#model] = [source, model];
    const { state, fps, drops, failures, width, height, error } = source;
    this.card.dataset.state = this.#part(".state").dataset.state = state;
    setText(this.#part(".state"), state);
    const pace = [`${fps.toFixed(1)} fps`, `${drops} dropped`, failures && `${failures} failed`];
    setText(this.#part(".pace"), pace.filter(Boolean).join(" · "));
    setText(this.#part(".notice"), [NOTICES[state], error].filter(Boolean).join("\n"));
    const inView = Object.entries(source.in_view).sort(([a], [b]) => a.localeCompare(b));
    this.#part(".in-view").replaceChildren(
      ...inView.map(([label, count]) => element("li", "", element("b", "", count), " ", label)),
    );
    if (width) {
      this.#overlay.resize(width, height);
      this.#part(".view").style.aspectRatio = `${width} / ${height}`;
    }
    const shares = (points) => (width ? points.map(([x, y]) => [x / width, y / height]) : []);
    this.#boundaries = source.boundaries.map((one) => ({ ...one, points: shares(one.points) }));
    this.#showBoundaries();
    this.#draw();
  }

  showAway() {
    this.card.dataset.state = this.#part(".state").dataset.state = "away";
    setText(this.#part(".state"), "unknown");
    setText(this.#part(".pace"), "");
  }

  /** Asks for one picture after another, but only while somebody can see them. */
  async watch() {
    const image = this.#part("img");
    while (this.card.isConnected) {
      const { state } = this.card.dataset;
      const hasNews = state === "live" || (state !== "away" && this.#source.width && !this.#frame);
      if (document.hidden || !this.#isOnScreen || !hasNews) {
        await sleep(200);
        continue;
      }
      try {
        const width = Math.round(this.card.clientWidth * Math.min(devicePixelRatio, 2));
        const response = await request("picture", { source: this.#name, after: this.#frame, width });
        if (response.status === 204) continue;
        const previous = image.src;
        image.src = URL.createObjectURL(await response.blob());
        await image.decode().finally(() => URL.revokeObjectURL(previous));
        image.hidden = false;
        [this.#frame, this.#boxes] = [response.headers.get("Frame"), JSON.parse(response.headers.get("Boxes"))];
        this.#overlay.noteBoxes(this.#boxes);
        this.#drawAnchors();
      } catch {
        await sleep(1000); // the status shows why
      }
    }
  }

  #part(selector) {
    return this.card.querySelector(selector);
  }

  #edit(boundary) {
    this.#editor.open(boundary, this.#model.labels);
    this.#part(".view").scrollIntoView({ block: "nearest" });
  }

  #draw() {
    const { draft } = this.#editor;
    this.card.classList.toggle("drawing", Boolean(draft));
    this.#part(".tools").hidden = Boolean(draft) || !this.#model.has_boxes;
    for (const button of this.card.querySelectorAll(".tools button, .edit")) {
      button.disabled = Boolean(draft) || !this.#source.width;
    }
    this.#overlay.showPlaced(this.#boundaries.filter((one) => one.points.length && one.name !== draft?.replaces));
    this.#overlay.showDraft(draft);
    this.#drawAnchors();
  }

  #drawAnchors() {
    const counters = this.#editor.draft ? [this.#editor] : this.#boundaries;
    this.#overlay.showAnchors(this.#boxes, [...new Set(counters.map((one) => one.anchor))]);
  }

  #showBoundaries() {
    for (const [id, row] of this.#rows) {
      if (this.#boundaries.some((one) => one.id === id)) continue;
      row.remove();
      this.#rows.delete(id);
    }
    for (const boundary of this.#boundaries) {
      const { id, kind, name, anchor, classes, drawn, occupants = [] } = boundary;
      if (!this.#rows.has(id)) this.#rows.set(id, this.#part(".boundaries").appendChild(fromTemplate("boundary")));
      const row = this.#rows.get(id);
      const part = (selector) => row.querySelector(selector);
      row.dataset.kind = kind;
      setText(part(".name"), name);
      setText(part(".tally"), tally(boundary));
      const rule = `Counts ${classes?.join(", ") ?? "every class"} ${ANCHORS[anchor]}`;
      setText(part(".rule"), drawn ? rule : `${rule} · from the server's settings`);
      setText(part(".by-label"), byLabel(boundary));
      const edgeWarning = this.#overlay.isNearEdge(boundary) ? EDGE_WARNING : "";
      setText(part(".warning"), boundary.error ?? boundary.warning ?? edgeWarning);
      part(".occupants").hidden = kind !== "zone";
      part(".occupants").replaceChildren(...occupants.map(occupant));
      part(".edit").hidden = !drawn;
      part(".edit").onclick = () => this.#edit(boundary);
      part(".remove").onclick = () => this.#remove(boundary, part(".error"));
    }
  }

  async #remove({ name, drawn }, note) {
    setText(note, "");
    if (!confirm(drawn ? `Remove ${name} and its totals?` : `Remove ${name} until the server starts again?`)) return;
    await this.#change("DELETE", { name }).catch((error) => setText(note, `Not removed. ${error.message}`));
  }

  async #change(method, query, values) {
    await request("boundaries", { source: this.#name, ...query }, { method, body: JSON.stringify(values) });
    dispatchEvent(new Event("edgerun-changed"));
  }
}

function tally(boundary) {
  const entered = sum(boundary.in).toLocaleString();
  if (boundary.kind === "line") return `${entered} in · ${sum(boundary.out).toLocaleString()} out`;
  return `${boundary.occupants.length} inside · ${entered} entered`;
}

function byLabel(boundary) {
  const [entered, left] = [boundary.in, boundary.out].map((one) => new Map(Object.entries(one)));
  const labels = [...new Set([...entered.keys(), ...left.keys()])];
  const counts = labels.map((label) => `${label}: ${entered.get(label) ?? 0} in, ${left.get(label) ?? 0} out`);
  return counts.join(" · ") || "Nothing counted yet";
}

function occupant({ label, track_id, dwell }) {
  const whole = Math.floor(dwell);
  const time = whole < 60 ? `${whole} s` : `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return element("li", "", `${label} #${track_id} `, element("b", "", time));
}
