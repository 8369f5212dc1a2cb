// Requests and elements. Text from the server only ever becomes text nodes, never markup.

const NO_ANSWER = "The server does not answer.";

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function keepToken(token) {
  localStorage.setItem("edgerun-token", token);
}

/** `fetch` with the token, since a cookie would go to every port of this host. Its errors are for people. */
export async function request(path, query = {}, options = {}) {
  const token = localStorage.getItem("edgerun-token");
  const headers = token ? { Authorization: `Bearer ${encodeURI(token)}` } : {};
  const signal = AbortSignal.timeout(options.method ? 60_000 : 10_000);
  const address = `${path}?${new URLSearchParams(query)}`;
  const response = await fetch(address, { headers, signal, ...options }).catch(() => null);
  if (response?.ok) return response;
  const body = await response?.json().catch(() => null); // a proxy's own refusal is no JSON
  throw new Refusal(response?.status, body?.error ?? NO_ANSWER);
}

/** The same, for JSON, which may also break off halfway. */
export async function requestJson(...given) {
  return (await request(...given)).json().catch(() => Promise.reject(new Refusal(undefined, NO_ANSWER)));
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
