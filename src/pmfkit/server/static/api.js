// Requests, and the ways in which they fail.

import { state } from "./state.js";

const TIMEOUT_MS = 15_000;
export const LONGEST_LIST = 1_000; // The largest `n` that the server takes.

export class Locked extends Error {}
export class ModelChanged extends Error {}
export class Unavailable extends Error {} // Worth another try.

async function request(path, body, signal) {
  const headers = { "Content-Type": "application/json", ...(state.token && { Authorization: `Bearer ${state.token}` }) };
  const method = body ? "POST" : "GET";
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), TIMEOUT_MS);
  let response;
  try {
    response = await fetch(path, { method, headers, body: JSON.stringify(body), signal: AbortSignal.any([signal, deadline.signal]) });
    if (response.status === 401) throw new Locked(state.token && "That is not the server's token.");
    const answer = await response.json().catch(() => null); // A proxy's own pages are HTML.
    const tag = response.headers.get("Pmfkit-Model");
    if (response.status === 503) throw new Unavailable("The server is busy.");
    if (response.status >= 500 || !(answer?.error || (answer && tag))) {
      throw new Unavailable(`The server is not available${response.ok ? "" : ` (HTTP ${response.status})`}.`);
    }
    return { answer, tag };
  } catch (error) {
    throw response ? error : new Unavailable("The server does not answer.");
  } finally {
    clearTimeout(timer);
  }
}

function accepted(answer) {
  if (answer.error) throw new Error(answer.error);
  return answer;
}

export async function askModel(signal) {
  const { answer, tag } = await request("info", undefined, signal);
  return { ...accepted(answer), tag };
}

// Another model would have misread the question, so neither its answer nor its refusal counts.
export async function ask(path, body, signal, model = state.model) {
  const { answer, tag } = await request(path, body, signal);
  if (tag && tag !== model.tag) throw new ModelChanged();
  return accepted(answer);
}

// A map from id to title, for those of `items` that the model has. A list among candidates leaves out the others.
export async function askTitles(items, signal, model) {
  const titles = new Map();
  for (let start = 0; start < items.length; start += LONGEST_LIST) {
    const candidates = items.slice(start, start + LONGEST_LIST);
    const answer = await ask("recommend_for", { ratings: [], candidates, n: candidates.length }, signal, model);
    for (const { item, title } of answer.items) titles.set(item, title);
  }
  return titles;
}
