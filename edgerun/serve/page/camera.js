// One source's card: its picture, its counts, and its lines and zones.

import { element, fromTemplate, request, setText, sleep, sum } from "./common.js";
import { Overlay } from "./overlay.js";

const NOTICES = { connecting: "Connecting…", down: "No frames. Still trying…" };
const HINTS = {
  line: "Drag across the picture, or tap the two ends.",
  zone: "Tap each corner, then the first one again.",
};

export class Camera {
  card = fromTemplate("camera");
  #name;
  #source; // its latest status
  #canCount;
  #overlay;
  #rows = new Map(); // of its lines and zones, by name
  #isOnScreen = false;
  #refusal = "";

  constructor(name, canCount) {
    [this.#name, this.#canCount] = [name, canCount];
    this.#part(".name").textContent = name;
    this.#overlay = new Overlay(
      this.#part(".overlay"),
      () => this.#showEditor(),
      (kind, points) => this.#add(kind, points),
    );
    for (const button of this.card.querySelectorAll("[data-kind]")) {
      button.onclick = () => this.#overlay.begin(button.dataset.kind);
    }
    this.#part(".finish").onclick = () => this.#overlay.finish();
    this.#part(".cancel").onclick = () => this.#overlay.begin(null);
    new IntersectionObserver((seen) => (this.#isOnScreen = seen.at(-1).isIntersecting)).observe(
      this.#part(".view"),
    );
  }

  show(source) {
    this.#source = source;
    const { state, fps, drops, failures, width, height, boundaries } = source;
    this.card.dataset.state = this.#part(".state").dataset.state = state;
    setText(this.#part(".state"), state);
    const pace = [`${fps.toFixed(1)} fps`, `${drops} dropped`, failures && `${failures} failed`];
    setText(this.#part(".pace"), pace.filter(Boolean).join(" · "));
    setText(this.#part(".notice"), NOTICES[state] ?? "");
    setText(this.#part(".error"), this.#refusal || (source.error ?? ""));
    const inView = Object.entries(source.in_view).sort(([a], [b]) => a.localeCompare(b));
    this.#part(".in-view").replaceChildren(
      ...inView.map(([label, count]) => element("li", "", element("b", "", count), " ", label)),
    );
    if (width) this.#overlay.show(width, height, boundaries);
    this.#showBoundaries(boundaries);
    this.#showEditor();
  }

  /** Asks for one picture after another, but only while somebody can see them. */
  async watch() {
    const image = this.#part("img");
    let after = 0;
    while (this.card.isConnected) {
      const hasNews = this.#source.state === "live" || (this.#source.width && !after);
      if (document.hidden || !this.#isOnScreen || !hasNews) {
        await sleep(200);
        continue;
      }
      try {
        const width = Math.round(this.card.clientWidth * Math.min(devicePixelRatio, 2));
        const response = await request("picture", { source: this.#name, after, width });
        if (response.status === 204) continue;
        after = response.headers.get("Frame");
        const previous = image.src;
        image.src = URL.createObjectURL(await response.blob());
        await image.decode().finally(() => URL.revokeObjectURL(previous));
        image.hidden = false;
      } catch {
        await sleep(1000); // the status shows why
      }
    }
  }

  #part(selector) {
    return this.card.querySelector(selector);
  }

  #showEditor() {
    const { kind, points } = this.#overlay;
    this.card.classList.toggle("drawing", Boolean(kind));
    this.#part(".tools").hidden = Boolean(kind) || !this.#canCount || !this.#source.width;
    this.#part(".editor").hidden = !kind;
    this.#part(".finish").hidden = kind !== "zone";
    this.#part(".finish").disabled = points.length < 3;
    setText(this.#part(".hint"), HINTS[kind] ?? "");
  }

  #showBoundaries(boundaries) {
    for (const [name, row] of this.#rows) {
      if (boundaries.some((one) => one.name === name)) continue;
      row.remove();
      this.#rows.delete(name);
    }
    for (const boundary of boundaries) {
      const row = this.#rows.get(boundary.name) ?? this.#newRow(boundary.name);
      row.dataset.kind = boundary.kind;
      setText(row.querySelector(".tally"), tally(boundary));
      setText(row.querySelector(".by-label"), byLabel(boundary));
      setText(row.querySelector(".flag"), boundary.flag);
    }
  }

  #newRow(name) {
    const row = fromTemplate("boundary");
    row.querySelector(".name").textContent = name;
    row.querySelector(".remove").onclick = () => {
      if (confirm(`Remove ${name} and its counts?`)) this.#change({ name }, { method: "DELETE" });
    };
    this.#part(".boundaries").append(row);
    this.#rows.set(name, row);
    return row;
  }

  #add(kind, points) {
    const field = this.#part(".new-name");
    const body = JSON.stringify({ kind, points, name: field.value.trim() || null });
    field.value = "";
    this.#change({}, { method: "POST", body });
  }

  async #change(query, options) {
    this.#refusal = "";
    try {
      await request("boundaries", { source: this.#name, ...query }, options);
    } catch (error) {
      this.#refusal = error.message;
    }
    dispatchEvent(new Event("edgerun-changed"));
  }
}

function tally(boundary) {
  if (boundary.kind === "line") return `${sum(boundary.in)} in · ${sum(boundary.out)} out`;
  const stays = Object.values(boundary.inside);
  const longest = stays.length ? ` · longest ${Math.max(...stays).toFixed(0)} s` : "";
  return `${stays.length} inside · ${sum(boundary.in)} entered${longest}`;
}

function byLabel(boundary) {
  const [entered, left] = [boundary.in, boundary.out].map((one) => new Map(Object.entries(one)));
  return [...new Set([...entered.keys(), ...left.keys()])]
    .map((label) => `${label}: ${entered.get(label) ?? 0} in, ${left.get(label) ?? 0} out`)
    .join(" · ");
}
