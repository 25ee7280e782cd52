// What would it cost to take these nodes away?
import { ClusterMap } from "./map.js";
import { Caveats, Others, Pending, Table, count, counted, html, joined, nodeLink, quoted, roughly, sum } from "./parts.js";
import { jobLink } from "./queue.js";
import { link, route } from "./route.js";
import { post } from "./service.js";

const MOST_NODES_NAMED = 6;

function then(job) {
  if (job.action === "stays") return html`<span class="bad">${job.why}, so only <code>--force</code> stops it</span>`;
  const more = job.to.length - MOST_NODES_NAMED;
  const where = job.to.length ? ["starts on ", joined(job.to.slice(0, MOST_NODES_NAMED).map(nodeLink)), more > 0 && ` and ${count(more)} more`] : "waits for room";
  return [where, job.why && `; ${job.why}`];
}

const jobRow = (job) =>
  [job.name, jobLink(job.name), count(job.gpus), job.action, job.notice_seconds ? roughly(job.notice_seconds) : "", count(job.gpu_hours_lost), then(job)];
const gangRow = (gang) => [gang.name, jobLink(gang.name), `${count(gang.members_lost)} of ${counted(gang.members, "pod")}`, count(gang.idle_gpus), gang.outcome];
const podRow = (pod) => [pod.name, jobLink(pod.name), count(pod.gpus), pod.fails ? "its job fails" : pod.to ? ["goes to ", nodeLink(pod.to)] : "no room"];

function marksOf(plan) {
  const arrivals = Map.groupBy(plan.jobs.flatMap((job) => job.to.map((node) => [node, job.name])), ([node]) => node);
  const taking = ([node, pairs]) =>
    [node, { kind: "chosen", text: `← ${counted(pairs.length, "job")}`, details: pairs.map(([, name]) => `${name} would start here`) }];
  return new Map([...[...arrivals].map(taking), ...plan.nodes.map((node) => [node, { kind: "remedy", text: "drained" }])]);
}

function Plan({ plan, question }) {
  const target = question.domain ? `--domain ${quoted(question.domain)}` : plan.nodes.map(quoted).join(" ");
  return html`<h2>Draining ${counted(plan.nodes.length, "node")} concerns ${counted(plan.jobs.length, "job")}</h2>
    <p>It would lose ${count(sum(plan.jobs.filter((job) => job.action !== "stays"), "gpu_hours_lost"))} GPU-hours of work. To have it done: <code>berth drain ${target} --apply</code></p>
    ${plan.blocking_budgets.length > 0 && html`<p class="bad">These PodDisruptionBudgets would hold it up: ${plan.blocking_budgets.join(", ")}.</p>`}
    <${Others} answer=${plan} />
    ${plan.jobs.length > 0 && html`<${Table} label="Drained jobs" items=${plan.jobs} row=${jobRow}
      headings=${["Job", "GPUs", "Action", "Notice", "GPU-hours lost", "Then"]} />`}
    ${plan.gangs.length + plan.pods.length > 0 && html`<details>
      <summary>What <code>kubectl drain</code> would do instead</summary>
      ${plan.gangs.length > 0 && html`<${Table} label="Broken gangs" rows="gangs" headings=${["Job", "Loses", "GPUs left idle", "Then"]} items=${plan.gangs} row=${gangRow} />`}
      ${plan.pods.length > 0 && html`<${Table} label="Evicted pods" rows="pods" headings=${["Pod", "GPUs", "Then"]} items=${plan.pods} row=${podRow} />`}
    </details>`}
    <${Caveats} answer=${plan} />`;
}

export function Drain() {
  const typed = route().nodes?.trim() ?? "";
  const question = typed.includes("=") ? { domain: typed } : { nodes: typed.split(/[\s,]+/).filter(Boolean) };
  const reply = typed && post("drain", question);
  const plan = reply?.answer;
  const submit = (event) => {
    event.preventDefault();
    location.hash = link({ view: "drain", nodes: event.target.elements.nodes.value });
  };
  return html`<form class="tools" onSubmit=${submit}>
      <label class="grow">Nodes, or a domain as LEVEL=NAME <input key=${typed} name="nodes" required defaultValue=${typed} /></label>
      <button>Plan the drain</button>
    </form>
    ${!reply ? html`<p class="soft">This only shows what a drain would do. You can also choose a node on the map.</p>`
      : plan ? html`<${Plan} plan=${plan} question=${question} />` : html`<${Pending} reply=${reply} />`}
    <${ClusterMap} marks=${plan ? marksOf(plan) : undefined} legend=${{ remedy: "is drained", chosen: "takes a job" }} about=${typed} below />`;
}
