// The latest answer to each request that is on screen. An answer is kept under its request, so it never shows for another.
const PATIENCE = 8000;
const [LEAST_PAUSE, MOST_PAUSE] = [5000, 30_000];
const replies = new Map();
let changed = () => {};

export const session = { refused: "", needsToken: false };
export const onChange = (listener) => (changed = listener);
export const ageOf = (reply) => reply.answer.age_seconds + (Date.now() - reply.at) / 1000;

export function get(path, parameters = {}) {
  const stated = Object.entries(parameters).filter(([, value]) => value);
  return wanted(`${path}?${new URLSearchParams(stated)}`);
}

export const post = (path, body) => wanted(path, JSON.stringify(body));

function wanted(path, body = "") {
  const key = path + body;
  if (!replies.has(key)) replies.set(key, { path, body, due: 0, took: 0 });
  return Object.assign(replies.get(key), { shown: true });
}

// Draws, and then asks again for what the drawing used. Returns those replies.
export function refreshAround(draw) {
  for (const reply of replies.values()) reply.shown = false;
  draw();
  for (const [key, reply] of replies) {
    if (!reply.shown) replies.delete(key);
    else if (Date.now() >= reply.due && !document.hidden && !session.needsToken) ask(reply);
  }
  return [...replies.values()];
}

export function useToken(token) {
  // A header holds bytes, and fetch throws on a letter that is not one.
  sessionStorage.setItem("token", String.fromCharCode(...new TextEncoder().encode(token.replace(/\p{Cc}/gu, "").trim())));
  startAfresh();
}

export function forgetToken() {
  sessionStorage.removeItem("token");
  startAfresh();
}

function startAfresh() {
  Object.assign(session, { refused: "", needsToken: false });
  replies.clear();
  changed();
}

async function ask(reply) {
  const began = Date.now();
  const token = sessionStorage.getItem("token");
  reply.due = Infinity;
  try {
    const response = await fetch(`v1/${reply.path}`, {
      method: reply.body ? "POST" : "GET",
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      body: reply.body || undefined,
      signal: AbortSignal.timeout(PATIENCE),
    });
    if (response.status === 401 && token === sessionStorage.getItem("token")) {
      Object.assign(session, { needsToken: true, refused: token === null ? "" : "that token has expired, or is not one that this Berth accepts" });
    }
    Object.assign(reply, await outcome(response));
  } catch (error) {
    reply.outage = error.name === "TimeoutError" ? `no answer in ${PATIENCE / 1000} s` : "it cannot be reached";
  }
  // An answer that is slow twice running is costly, and is asked for less often.
  const took = Date.now() - began;
  const pause = Math.min(Math.max(10 * Math.min(took, reply.took), LEAST_PAUSE), MOST_PAUSE);
  Object.assign(reply, { took, due: Date.now() + (reply.outage ? LEAST_PAUSE / 2 : pause) });
  changed();
}

async function outcome(response) {
  const text = await response.text();
  let body = null;
  try {
    body = JSON.parse(text);
  } catch {
    // A proxy's error page.
  }
  if (response.ok && body?.warnings) return { answer: body, at: Date.now(), outage: "", refusal: "" };
  if ([403, 404, 413, 422].includes(response.status) && body?.detail) return { answer: null, outage: "", refusal: body.detail, absent: response.status === 404 };
  return { outage: `it answered ${response.status}${body?.detail ? `: ${body.detail}` : ""}` };
}
