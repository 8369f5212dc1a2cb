// A dropped or chosen photo, and its result.

import { byId, element, requestJson } from "./common.js";

const ROWS_SHOWN = 30;
let latest = null; // an earlier photo's answer may come later

async function predict(file) {
  if (!file) return;
  latest = file;
  byId("photo-result").hidden = true;
  note("muted", `Running ${file.name}…`);
  try {
    if (!file.size) throw new Error("This file is empty.");
    const { picture, ...result } = await requestJson("predict", { draw: true }, { method: "POST", body: file });
    if (file === latest) await show(file, picture, result);
  } catch (error) {
    if (file === latest) note("error", `${file.name}: ${error.message}`);
  }
  byId("photo").scrollIntoView({ behavior: "smooth", block: "nearest" });
}

async function show(file, picture, result) {
  const rows = result.detections;
  const { preprocess, inference, postprocess } = result.timing;
  const time = `${(preprocess + inference + postprocess).toFixed(1)} ms`;
  const facts = [file.name, `${result.width}×${result.height}`, rows && `${rows.length} found`, time];
  note("muted", facts.filter(Boolean).join(" · "));
  const chip = (row) => element("li", "", row.text ?? row.label, " ", element("b", "", row.score.toFixed(2)));
  byId("photo-rows").replaceChildren(...(rows ?? []).slice(0, ROWS_SHOWN).map(chip));
  byId("photo-json").textContent = JSON.stringify(result, null, 2);
  byId("photo-picture").src = picture;
  await byId("photo-picture").decode();
  byId("photo-result").hidden = false;
}

function note(className, text) {
  Object.assign(byId("photo-note"), { className, textContent: text });
}

export function acceptPhotos() {
  byId("file").onchange = ({ target }) => {
    predict(target.files[0]);
    target.value = ""; // so that the same file can be chosen again
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
      if (type === "drop") predict(event.dataTransfer.files[0]);
    });
  }
}
