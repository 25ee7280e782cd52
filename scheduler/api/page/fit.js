// Will this fit? The question is in the URL, and is asked again for as long as it is on screen.
import { ClusterMap } from "./map.js";
import { Caveats, Pending, Warnings, count, counted, html, roughly, spans } from "./parts.js";
import { amend, link, linkWith, route } from "./route.js";
import { ageOf, get, post } from "./service.js";

const USUAL = { pods: "16", gpus: "8", gpu_model: "", gpumem: "", required: "", segment_size: "", segment_level: "", segments: "", queue: "", priority: "" };
// The form's words for the fields that a refusal may name.
const LABELS = {
  pods: "Pods", gpus_per_pod: "GPUs per pod", "resources.nvidia.com/gpumem": "MiB of each GPU", segment_size: "Segment size",
  segment_level: "Each within one", segments: "Nested segments", priority: "Priority",
};
const FIELD = /(?<=^|; )[\w./]+(?=: )|\b[a-z]+(_[a-z]+)+\b/g;
const LEGEND = { chosen: "chosen for this job, each segment in its own colour", remedy: "part of the remedy" };
const form = { of: null, typed: {} };

function queryFor(asked) {
  const query = { pods: Number(asked.pods), gpus_per_pod: Number(asked.gpus), required: asked.required || null, queue: asked.queue };
  Object.assign(query, { gpu_model: asked.gpu_model, segments: asked.segments });
  if (asked.gpumem) query.resources = { "nvidia.com/gpumem": asked.gpumem };
  if (asked.segment_size) Object.assign(query, { segment_size: Number(asked.segment_size), segment_level: asked.segment_level });
  return asked.priority ? { ...query, priority: Number(asked.priority) } : query;
}

const inWords = (asked) => [
  `${counted(Number(asked.pods), "pod")} of ${counted(Number(asked.gpus), "GPU")}`,
  asked.gpu_model,
  asked.gpumem && `${asked.gpumem} MiB of each`,
  asked.required && `in one ${asked.required}`,
  asked.segment_size && `each ${asked.segment_size} in one ${asked.segment_level}`,
  asked.segments && `segments ${asked.segments}`,
  asked.queue && `queue ${asked.queue}`,
  asked.priority && `priority ${asked.priority}`,
].filter(Boolean).join(", ");

function placementMarks(answer, segmentSize) {
  return new Map([...Map.groupBy(answer.assignments, (seat) => seat.node)].map(([node, seats]) => {
    const range = (first, last) => (first === last ? first : `${first}–${last}`);
    const [first, last] = [seats[0].rank, seats.at(-1).rank];
    const [segment, lastSegment] = [first, last].map((rank) => Math.floor(rank / segmentSize) + 1);
    const text = `rank ${range(first, last)}${segmentSize ? ` · seg ${range(segment, lastSegment)}` : ""}`;
    return [node, { kind: "chosen", text, hue: segmentSize ? (120 + segment * 137.5) % 360 : undefined }];
  }));
}

function remedyMarks(remedy) {
  const text = { move: "vacate", preempt: "preempt", "add-nodes": "add like it" }[remedy.action] ?? remedy.action;
  const marks = new Map(remedy.nodes.map((node) => [node, { kind: "remedy", text }]));
  for (const [node, moves] of Map.groupBy(Object.entries(remedy.moves), ([, to]) => to)) {
    const pods = moves.map(([pod]) => pod);
    const short = pods.length > 1 ? counted(pods.length, "pod") : pods[0].split("/").at(-1);
    marks.set(node, { kind: "remedy", text: `← ${short}`, details: pods.map((pod) => `${pod} would move here`), names: pods });
  }
  return marks;
}

function Remedy({ remedy, at, shown }) {
  const moves = Object.entries(remedy.moves);
  return html`<li>
    <label><input type="radio" name="remedy" checked=${shown} onChange=${() => amend({ remedy: String(at) })} /> ${remedy.summary}</label>
    ${shown && html`<ul class="soft">
      ${moves.map(([pod, node]) => html`<li><a href=${linkWith({ q: pod })}>${pod}</a> → ${node}</li>`)}
      ${remedy.losses.map((loss) => html`<li>${loss.name} loses ${count(loss.gpu_hours)} GPU-hours</li>`)}
      ${remedy.nodes.length > 0 && html`<li>Nodes: ${[...new Set(remedy.nodes)].join(", ")}</li>`}
    </ul>`}
  </li>`;
}

function Nodes({ answer, topology }) {
  const chosen = new Set(answer.assignments.map((seat) => seat.node));
  const byModel = Map.groupBy(topology?.nodes.filter((node) => chosen.has(node.name)) ?? [], (node) => node.product || "no named GPU model");
  return html`<details>
    <summary>${[...byModel].map(([model, nodes]) => `${counted(nodes.length, "node")} with ${model}`).join(", ") || counted(chosen.size, "node")}</summary>
    <p>${[...chosen].join(", ")}</p>
  </details>`;
}

function verdict(answer, ownWarnings) {
  if (!answer.fits) return "✗ Does not fit";
  return ownWarnings.length ? "⚠ Fits, but not as well as it might" : `✓ Fits${answer.exact ? ", and no placement is closer" : ""}`;
}

function Answer({ reply, asked, edited, remedy, topology }) {
  const answer = reply.answer;
  const refusal = reply.refusal?.replace(FIELD, (field) => (Object.hasOwn(LABELS, field) ? `“${LABELS[field]}”` : field));
  // Those of the whole cluster come with every answer, and are listed under Problems.
  const ownWarnings = answer?.warnings.filter((warning) => !topology?.warnings.includes(warning)) ?? [];
  const outdated = edited ? "The form has changed; press Check." : reply.outage && answer && "Stale: Berth is not answering.";
  return html`<div id="answer" class=${outdated ? "outdated" : ""}>
    <p class="soft">${inWords(asked)}${answer && ` · ${roughly(ageOf(reply))} old`}</p>
    ${outdated && html`<p class="bad">${outdated}</p>`}
    <div aria-live="polite">${!answer ? html`<${Pending} reply=${{ ...reply, refusal }} />` : html`
      <h2>${verdict(answer, ownWarnings)}</h2>
      <${Warnings} warnings=${ownWarnings} />
      <p>${answer.fits ? `Spans ${spans(answer)}.${answer.bottleneck ? ` Slowest link: ${answer.bottleneck.link}.` : ""}` : answer.reason}</p>
      ${answer.fits && html`<${Nodes} answer=${answer} topology=${topology} />`}
      ${answer.remedies.length > 0 && html`<h3>Any one of these makes it fit</h3>
        <ul class="remedies">${answer.remedies.map((one, at) => html`<${Remedy} remedy=${one} at=${at} shown=${one === remedy} />`)}</ul>`}
      <${Caveats} answer=${answer} />`}</div>
  </div>`;
}

export function Fit() {
  const here = route();
  const asked = Object.fromEntries(Object.entries(USUAL).map(([name, usual]) => [name, here[name] ?? usual]));
  const about = here.pods ? JSON.stringify(asked) : "";
  if (form.of !== about) Object.assign(form, { of: about, typed: { ...asked } });
  const topology = get("topology").answer;
  const levels = topology?.levels.toReversed() ?? [];
  const models = [...new Set(topology?.nodes.map((node) => node.product))].sort();
  const queues = get("quota").answer?.queues.map((one) => one.name) ?? [];
  const reply = about && post("placements", queryFor(asked));
  const answer = reply?.answer;
  const remedy = answer?.remedies[Number(here.remedy) || 0] ?? answer?.remedies[0];
  const segmentSize = Number(asked.segment_size) || parseInt(asked.segments.split(",").at(-1));
  const marks = remedy ? remedyMarks(remedy) : answer ? placementMarks(answer, segmentSize) : undefined;

  const bound = (name) => ({ name, value: form.typed[name], onInput: (event) => {
    form.typed[name] = event.target.value;
    amend({});
  } });
  const choice = (name, none, choices) => html`<select ...${bound(name)} required=${name === "segment_level" && form.typed.segment_size !== ""}>
    <option value="">${none}</option>
    ${[...new Set([...choices, form.typed[name]])].filter(Boolean).map((one) => html`<option key=${one} value=${one}>${one}</option>`)}
  </select>`;
  const submit = (event) => {
    event.preventDefault();
    if (reply && reply.due < Infinity) reply.due = 0;
    location.hash = link({ view: "fit", ...form.typed });
    amend({});
  };
  return html`<div class="asking">
    <aside>
      <form onSubmit=${submit}>
        <label>Pods <input type="number" min="1" required ...${bound("pods")} /></label>
        <label>GPUs per pod <input type="number" min="0" required ...${bound("gpus")} /></label>
        <label>GPU model ${choice("gpu_model", "any", models)}</label>
        <label>All within one ${choice("required", "cluster", levels)}</label>
        ${(asked.gpumem || topology?.nodes.some((node) => node.cards.length)) && html`<label class="wide">
          MiB of each GPU <input type="number" min="1" placeholder="all" ...${bound("gpumem")} /></label>`}
        <label>Segment size <input type="number" min="1" placeholder="none" ...${bound("segment_size")} /></label>
        <label>Each within one ${choice("segment_level", "–", levels)}</label>
        <label class="wide">Nested segments <input placeholder="as in 64@spine,16@nvlink" ...${bound("segments")} /></label>
        <label>Queue ${choice("queue", "any", queues)}</label>
        <label>Priority <input type="number" placeholder="none" ...${bound("priority")} /></label>
        <button class="wide">Check</button>
      </form>
      ${reply && html`<${Answer} reply=${reply} asked=${asked} remedy=${remedy} topology=${topology} edited=${JSON.stringify(form.typed) !== about} />`}
    </aside>
    <${ClusterMap} marks=${marks} legend=${LEGEND} about=${about + (remedy?.action ?? "")} />
  </div>`;
}
