// The frame around the views: where to go, how old the data is, and the token.
import { Drain } from "./drain.js";
import { Fit } from "./fit.js";
import { History } from "./history.js";
import { ClusterMap } from "./map.js";
import { Moves } from "./moves.js";
import { html, roughly } from "./parts.js";
import { Problems } from "./problems.js";
import { Queue } from "./queue.js";
import { Quota } from "./quota.js";
import { amend, link, route } from "./route.js";
import { ageOf, forgetToken, onChange, refreshAround, session, useToken } from "./service.js";
import { Use } from "./use.js";
import { render } from "./vendor/preact.js";

const VIEWS = new Map([
  ["queue", ["Queue", Queue]],
  ["history", ["History", History]],
  ["fit", ["Will it fit?", Fit]],
  ["map", ["Map", ClusterMap]],
  ["moves", ["Moves", Moves]],
  ["drain", ["Drain", Drain]],
  ["quota", ["Quota", Quota]],
  ["use", ["Use", Use]],
  ["problems", ["Problems", Problems]],
]);
// The views that hold a typed question, each with the last one.
const questions = new Map([["fit", {}], ["drain", {}]]);
const [top, main] = ["div", "main"].map((tag) => document.body.appendChild(document.createElement(tag)));
top.id = "top";

function SignIn() {
  const submit = (event) => {
    event.preventDefault();
    useToken(event.target.elements.token.value);
  };
  return html`<form class="tools" onSubmit=${submit}>
    ${session.refused && html`<p class="bad wide" role="alert">Refused: ${session.refused}.</p>`}
    <label>This Berth needs its token, or your Kubernetes token <input name="token" type="password" autocomplete="off" required /></label>
    <button>Use token</button>
  </form>`;
}

// Without the data's age, since a screen reader reads an alert again whenever it changes.
function alarm(replies) {
  const outage = replies.find((reply) => reply.outage)?.outage;
  if (outage) return `Berth is not answering: ${outage}.`;
  const warnings = replies.flatMap((reply) => reply.answer?.warnings ?? []);
  const cutOff = warnings.find((text) => ["the data may be stale", "this is a standby's answer"].some((start) => text.startsWith(start)));
  return cutOff ? `Not live: ${cutOff}.` : "";
}

function draw() {
  const view = VIEWS.has(route().view) ? route().view : "queue";
  const [title, View] = VIEWS.get(view);
  if (questions.has(view)) questions.set(view, route());
  const replies = refreshAround(() => render(session.needsToken ? html`<${SignIn} />` : html`<${View} />`, main));
  const ages = replies.filter((reply) => reply.answer).map(ageOf);
  const age = ages.length ? Math.max(...ages) : null;
  const banner = alarm(replies);
  document.title = `${banner ? "⚠ " : ""}${title} · Berth`;
  main.classList.toggle("stale", Boolean(banner));
  render(html`<header>
      <h1>Berth</h1>
      <nav>${[...VIEWS].map(([name, [label]]) => html`<a href=${link({ ...questions.get(name), view: name })} aria-current=${name === view ? "page" : null}>${label}</a>`)}</nav>
      <span id="age" class="soft">${age !== null && `data ${roughly(age)} old`}</span>
      ${sessionStorage.getItem("token") && !session.needsToken && html`<button class="plain" onClick=${forgetToken}>Sign out</button>`}
      <a id="api" href="docs">API</a>
    </header>
    ${banner && html`<p id="banner"><span role="alert">${banner}</span>${age !== null && ` What you see is ${roughly(age)} old.`}</p>`}`, top);
  document.body.style.setProperty("--top", `${top.offsetHeight}px`);
}

onChange(draw);
addEventListener("hashchange", draw);
addEventListener("keydown", (event) => event.key === "Escape" && amend({ job: "", node: "" }));
setInterval(draw, 1000);
draw();
