import { drawCluster, forgetOpened } from "./cluster.js";
import { count, element, paint } from "./dom.js";

const REFRESH_MILLISECONDS = 10_000;
const LISTED = 50;
const byId = (id) => document.getElementById(id);
let topology = null;
let chosen = new Set();
let drawn = "";

async function call(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    body: body && JSON.stringify(body),
  });
  byId("sign-in").hidden = response.status !== 401;
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.detail);
  return reply;
}

function draw() {
  if (topology) drawCluster(byId("cluster"), topology, chosen, byId("search").value.trim().toLowerCase());
}

function listGangs(id, gangs) {
  const items = gangs.slice(0, LISTED).map((gang) => {
    const size = ` ${gang.running + gang.pending} of ${gang.minimum} pods, ${count(gang.gpus)} GPUs, ${gang.state}`;
    const reason = gang.reason ? [element("div", "", gang.reason)] : [];
    return element("li", "", paint(element("span", "tag"), gang.name), element("b", "", gang.name), element("small", "", size), ...reason);
  });
  if (gangs.length > LISTED) items.push(element("li", "", `and ${count(gangs.length - LISTED)} more`));
  byId(id).replaceChildren(...(items.length ? items : [element("li", "", "None.")]));
}

function offerLevels() {
  const levels = topology.levels.toReversed();
  for (const [name, first] of [["required", [new Option("cluster", "")]], ["segment_level", []]]) {
    const select = byId("ask").elements[name];
    if (select.length === levels.length + first.length) continue;
    select.replaceChildren(...first, ...levels.map((level) => new Option(level)));
    if (!first.length) select.value = levels[1] ?? levels[0];
  }
}

async function refresh() {
  try {
    topology = await call("topology");
    const { gangs } = await call("gangs");
    const total = (field) => count(topology.nodes.reduce((sum, node) => sum + node[field], 0));
    const age = `data ${count(Math.round(topology.age_seconds))} s old`;
    byId("totals").textContent = `${total("free")} of ${total("gpus")} GPUs free on ${count(topology.nodes.length)} nodes · ${age}`;
    listGangs("waiting", gangs.filter((gang) => gang.pending));
    listGangs("running", gangs.filter((gang) => !gang.pending));
    byId("warnings").replaceChildren(...topology.warnings.map((warning) => element("li", "", `Warning: ${warning}`)));
    offerLevels();
    const picture = JSON.stringify([topology.domains, topology.nodes]);
    if (picture !== drawn) draw();
    drawn = picture;
  } catch (error) {
    byId("totals").textContent = `Cannot read the cluster: ${error.message}`;
  }
}

function describe(answer) {
  const unchecked = element("small", "", `Not checked: ${answer.not_checked.join("; ")}.`);
  if (!answer.fits) {
    const remedies = answer.remedies.map((remedy) => element("li", "", `Would help: ${remedy.summary}`));
    return [element("b", "", "✗ Does not fit"), element("p", "", answer.reason), element("ul", "", ...remedies), unchecked];
  }
  const spans = Object.entries(answer.spans).map(([level, domains]) => `${level} ${domains}`);
  const slowest = answer.bottleneck ? ` Slowest link: ${answer.bottleneck.link}.` : "";
  const verdict = answer.exact ? "✓ Fits, and no placement is closer" : "✓ Fits";
  return [element("b", "", verdict), element("p", "", `Spans ${spans.join(", ")}.${slowest}`), unchecked];
}

byId("ask").onsubmit = async (event) => {
  event.preventDefault();
  const form = Object.fromEntries(new FormData(event.target));
  const query = { pods: Number(form.pods), gpus_per_pod: Number(form.gpus_per_pod), required: form.required || null };
  if (form.segment_size) Object.assign(query, { segment_size: Number(form.segment_size), segment_level: form.segment_level });
  chosen = new Set();
  try {
    const answer = await call("placements", query);
    chosen = new Set(answer.assignments.map((assignment) => assignment.node));
    byId("answer").replaceChildren(...describe(answer));
  } catch (error) {
    byId("answer").replaceChildren(element("p", "", error.message));
  }
  forgetOpened();
  draw();
  document.querySelector(".node.chosen")?.scrollIntoView({ block: "nearest" });
};

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.elements.token.value.trim());
  refresh();
};
byId("search").oninput = () => { forgetOpened(); draw(); };

refresh();
setInterval(() => document.hidden || refresh(), REFRESH_MILLISECONDS);
