// The page as a whole: it asks for the status once a second, and shows it.

import { Camera } from "./camera.js";
import { byId, element, keepToken, requestJson, setText, terms } from "./common.js";
import { acceptPhotos } from "./photo.js";
import { showTotals } from "./totals.js";

const STAGES = ["preprocess", "wait", "device", "postprocess"];
const LABELS_SHOWN = 8;
const cameras = new Map();
let model = null;
let timer = null;
let rounds = 0; // an earlier round's answer may come later
let shownEvents = null;

async function refresh() {
  const round = ++rounds;
  clearTimeout(timer);
  if (document.hidden) return;
  try {
    const status = await requestJson("status");
    const { start_id } = status;
    if (model?.start_id !== start_id) model = { ...showModel(await requestJson("model")), start_id };
    if (round === rounds) showStatus(status);
  } catch (error) {
    if (round !== rounds) return;
    if (error.status === 401) return askForToken(byId("token").value && "That is not the token.");
    if (error.status === 403) return askForToken(error.message);
    showHealth("offline", `${error.message} This is what it last showed. Still trying…`);
    for (const camera of cameras.values()) camera.showAway();
  }
  if (round === rounds) timer = setTimeout(refresh, 1000);
}

function askForToken(note) {
  showHealth("locked", null);
  document.querySelector("main").hidden = true;
  byId("login").hidden = false;
  if (note) byId("login-note").textContent = note;
  byId("token").focus();
}

function showHealth(word, problem) {
  document.body.classList.toggle("away", word === "offline");
  setText(byId("health"), word);
  byId("health").dataset.state = problem ? "down" : word === "healthy" ? "live" : "";
  setText(byId("problem"), problem ?? "");
  byId("problem").hidden = !problem;
}

function showStatus(status) {
  byId("login").hidden = true;
  document.querySelector("main").hidden = false;
  const problem = [status.problem, status.device_fault, status.database.problem].filter(Boolean).join(" ");
  showHealth(status.problem ? "failing" : problem ? "not saving" : "healthy", problem);
  const heat = Object.values(status.temperatures).map((degrees) => `${degrees.toFixed(0)} °C`);
  setText(byId("summary"), [model.name, status.device, ...heat].join(" · "));
  showSources(status.sources);
  showTotals(status.sources);
  showStats(status.stats);
  showEvents(status.events, status.sources);
}

function showSources(sources) {
  for (const [name, camera] of cameras) {
    if (sources.some((one) => one.name === name)) continue;
    camera.card.remove();
    cameras.delete(name);
  }
  for (const source of sources) {
    const isNew = !cameras.has(source.name);
    if (isNew) cameras.set(source.name, new Camera(source.name));
    const camera = cameras.get(source.name);
    if (isNew) byId("cameras").append(camera.card);
    camera.show(source, model);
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
  byId("frames").replaceChildren(...terms(Object.entries(totals).map(([k, n]) => [k, n.toLocaleString()])));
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
document.addEventListener("visibilitychange", refresh);
acceptPhotos();
refresh();
