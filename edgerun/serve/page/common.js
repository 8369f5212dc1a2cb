// Requests and elements. Text from the server only ever becomes text nodes, never markup.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function keepToken(token) {
  localStorage.setItem("edgerun-token", token);
}

/** `fetch` with the token. A cookie would also go to every other port of this host. */
export async function request(path, query = {}, options = {}) {
  const token = localStorage.getItem("edgerun-token");
  const headers = token ? { Authorization: `Bearer ${encodeURI(token)}` } : {};
  const signal = AbortSignal.timeout(options.method ? 60_000 : 10_000);
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, signal, ...options });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? response.statusText);
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const byId = (id) => document.getElementById(id);
export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
export const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Leaves equal text alone, so that a selection in it survives. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function terms(pairs) {
  return pairs.flatMap(([term, value]) => [element("dt", "", term), element("dd", "", value)]);
}
