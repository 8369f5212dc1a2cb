// The page as a whole: it asks for the status once a second, and shows it.

import { Camera } from "./camera.js";
import { byId, element, keepToken, request, setText, terms } from "./common.js";
import { acceptPhotos } from "./photo.js";

const STAGES = ["preprocess", "wait", "device", "postprocess"];
const LABELS_SHOWN = 8;
const cameras = new Map();
let model = null;
let timer = null;
let shownEvents = null;

async function refresh() {
  try {
    if (!document.hidden) {
      model ??= showModel(await (await request("model")).json());
      showStatus(await (await request("status")).json());
    }
  } catch (error) {
    model = null; // it may come back with another
    if (error.status === 401) return askForToken();
    showHealth("offline", error.status ? error.message : "The server does not answer. Still trying…");
    for (const camera of cameras.values()) camera.card.remove();
    cameras.clear();
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, 1000);
}

function askForToken() {
  showHealth("locked", null);
  document.querySelector("main").hidden = true;
  byId("login").hidden = false;
  if (byId("token").value) byId("login-note").textContent = "That is not the token.";
  byId("token").focus();
}

function showHealth(word, problem) {
  setText(byId("health"), word);
  byId("health").dataset.state = problem ? "down" : word === "healthy" ? "live" : "";
  setText(byId("problem"), problem ?? "");
  byId("problem").hidden = !problem;
}

function showStatus(status) {
  byId("login").hidden = true;
  document.querySelector("main").hidden = false;
  const problem = status.problem && `${status.problem} ${status.device_fault ?? ""}`;
  showHealth(problem ? "failing" : "healthy", problem);
  const heat = Object.values(status.temperatures).map((degrees) => `${degrees.toFixed(0)} °C`);
  setText(byId("summary"), [model.name, status.device, ...heat].join(" · "));
  showSources(status.sources);
  showStats(status.stats);
  showEvents(status.events, status.sources);
}

function showSources(sources) {
  for (const source of sources) {
    const isNew = !cameras.has(source.name);
    if (isNew) cameras.set(source.name, new Camera(source.name, model.has_boxes));
    const camera = cameras.get(source.name);
    if (isNew) byId("cameras").append(camera.card);
    camera.show(source);
    if (isNew) camera.watch();
  }
}

function showStats({ timing, results, drops, failures, reopens }) {
  const stages = STAGES.filter((stage) => timing[stage]);
  const longest = Math.max(...stages.map((stage) => timing[stage].p50));
  const cells = stages.flatMap((stage) => {
    const { p50, p99 } = timing[stage];
    const bar = element("div", "bar");
    bar.style.width = `${(100 * p50) / longest}%`;
    const digits = (ms) => ms.toFixed(ms < 10 ? 2 : 1);
    const numbers = [element("b", "number", `${digits(p50)} ms`), element("span", "number muted", digits(p99))];
    return [element("span", "", stage), bar, ...numbers];
  });
  byId("stages").replaceChildren(...(cells.length ? cells : [element("span", "muted", "No frame yet.")]));
  const totals = { results, dropped: drops, failed: failures, reopened: reopens };
  byId("totals").replaceChildren(...terms(Object.entries(totals).map(([k, n]) => [k, n.toLocaleString()])));
}

function showEvents(events, sources) {
  byId("events-card").hidden = !events.length && !sources.some((one) => one.boundaries.length);
  if (shownEvents === (shownEvents = JSON.stringify(events))) return;
  const rows = events.reverse().map(({ timestamp, source, text }) => {
    const time = new Date(timestamp * 1000).toLocaleTimeString([], { hourCycle: "h23" });
    const words = sources.length > 1 ? `${source}: ${text}` : text;
    return element("li", "", element("time", "muted", time), element("span", "", words));
  });
  byId("events").replaceChildren(...(rows.length ? rows : [element("li", "muted", "None yet.")]));
}

function showModel(info) {
  const { name, task, head, format, labels } = info;
  const more = labels.length > LABELS_SHOWN ? `, … (${labels.length})` : "";
  const input = info.source_inputs.map((port) => port.shape.join("×")).join(", ");
  const facts = { name, format, task, head, input, labels: labels.slice(0, LABELS_SHOWN).join(", ") + more };
  byId("facts").replaceChildren(...terms(Object.entries(facts).filter(([, value]) => value)));
  const given = Object.entries(info.given);
  const notes = {
    assumed: Object.entries(info.assumed),
    inferred: Object.entries(info.inferred),
    given: [...new Set(Object.values(info.given))].map((giver) => [
      giver.split("/").at(-1),
      given.flatMap(([setting, by]) => (by === giver ? [setting] : [])).join(", "),
    ]),
  };
  const section = ([kind, pairs]) =>
    pairs.length ? [element("div", kind, element("h3", "", kind), element("dl", "", ...terms(pairs)))] : [];
  byId("notes").replaceChildren(...Object.entries(notes).flatMap(section));
  document.title = `${name} · edgerun`;
  return info;
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  keepToken(byId("token").value.trim());
  refresh();
};
addEventListener("edgerun-changed", refresh);
acceptPhotos();
refresh();
