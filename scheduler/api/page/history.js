// What happened to my job? Who preempted whom?
import { Filter, Panel, Pending, Search, Table, Warnings, count, counted, hourColumns, html, moment, nameOf, nodeLink, roughly, spans, sum } from "./parts.js";
import { link, route } from "./route.js";
import { get } from "./service.js";

const pastLink = (name) => (name.includes("/") ? html`<a href=${link({ ...route(), view: "history", job: name })}>${name}</a>` : name);
// A program's name is one word. Anything else stands for a job.
const stopped = (stop) => html`${stop.kind}${stop.stopped_by && [/[/ ]/.test(stop.stopped_by) ? " for " : " by ", pastLink(stop.stopped_by)]}`;
const Step = ({ at, why, children }) => html`<li><span class="soft">${moment(at)}</span> ${children}${why && html`<div class="soft">${why}</div>`}</li>`;

const Wait = ({ wait }) => (wait.seconds > 0 || wait.cause !== "") &&
  html`<${Step} at=${wait.started} why=${wait.reason}>${wait.ended ? "Waited" : "Waiting"} ${roughly(wait.seconds)}${wait.cause && ` (${wait.cause})`}<//>`;

const Run = ({ run }) => html`
  <${Step} at=${run.started} why=${run.nodes.slice(0, 16).join(", ") + (run.nodes.length > 16 ? ", …" : "")}>
    Started on ${spans(run)}${run.partial_seconds > 1 && `; only in part for ${roughly(run.partial_seconds)}`}
  <//>
  ${run.stops.map((stop) => html`<${Step} at=${stop.at} why=${stop.why}><b>${stopped(stop)}</b><//>`)}
  ${run.ended && html`<${Step} at=${run.ended}>Left its nodes (${run.outcome})<//>`}`;

export const Story = ({ job }) => html`<section class="story">
  <p><b>${job.kind} ${job.name}</b>${job.user && `, by ${job.user}`}: ${job.outcome}, with ${count(job.gpu_hours)} GPU-hours.
    ${hourColumns([job]).map(([heading, cell]) => ` ${heading}: ${cell(job)}.`)}</p>
  <ol>
    <${Step} at=${job.submitted}>Submitted, for ${counted(job.gpus, "GPU")} in queue ${job.queue}<//>
    ${job.waits.map((wait, at) => html`<${Wait} wait=${wait} />${job.runs[at] && html`<${Run} run=${job.runs[at]} />`}`)}
    ${job.ended && html`<${Step} at=${job.ended}>Ended (${job.outcome})<//>`}
  </ol>
</section>`;

function Job({ name }) {
  const [namespace, ...rest] = name.split("/");
  const reply = get("history", { namespace, name: rest.join("/"), limit: 10 });
  const victims = get("history", { stopped_by: name, since: "520w", limit: 100 }).answer?.jobs ?? [];
  return html`<${Panel} title=${name} name="job">
    ${reply.answer ? reply.answer.jobs.map((job) => html`<${Story} job=${job} />`) : html`<${Pending} reply=${reply} />`}
    ${victims.length > 0 && html`<h3>Stopped to make room for it</h3><ul>${victims.map((job) => html`<li>${pastLink(nameOf(job))}</li>`)}</ul>`}
  <//>`;
}

const row = (columns) => (job, at) => [
  `${nameOf(job)} ${job.submitted} ${at}`,
  pastLink(nameOf(job)),
  job.user,
  job.queue,
  count(job.gpus),
  moment(job.submitted),
  roughly(sum(job.waits, "seconds")),
  count(job.gpu_hours),
  ...columns.map(([, cell]) => cell(job)),
  html`${job.outcome}${job.runs.flatMap((run) => run.stops).slice(-3).map((stop) => html`<div class="soft">${stopped(stop)}</div>`)}`,
];

const FAILING = "failing nodes";
const failingRow = (node) => [
  node.name,
  nodeLink(node.name),
  `${count(node.failed)} of ${count(node.runs)}`,
  `${Math.round(100 * node.share_elsewhere)}%`,
  moment(node.last_failed),
  node.jobs.map((name) => html`<div>${pastLink(name)}</div>`),
];

const FailingNodes = ({ answer: { failing_nodes: nodes, warnings } }) => html`
  <p role="status">Jobs failed on ${counted(nodes.length, "node")} more often than chance explains.
    ${nodes.length > 0 && html` <code>berth drain NODE --apply</code> takes one out of service.`}</p>
  <${Warnings} warnings=${warnings} />
  ${nodes.length > 0 && html`<${Table} label="Failing nodes" headings=${["Node", "Failed runs", "Elsewhere", "Last", "Jobs"]} items=${nodes} row=${failingRow} />`}`;

export function History() {
  const { q = "", since = "7d", queue, namespace, user, only, job: opened } = route();
  const reply = get("history", { since, queue, namespace, user, stopped: only === "stopped" ? "true" : undefined, failing_nodes: only === FAILING ? "true" : undefined });
  const all = reply.answer?.jobs ?? [];
  const jobs = all.filter((job) => nameOf(job).toLowerCase().includes(q.trim().toLowerCase()));
  const columns = hourColumns(all).filter(([heading]) => !heading.startsWith("Idle"));
  const values = (field) => [...new Set(all.map((job) => job[field]))].sort();
  return html`<div class="beside">
    <section>
      <div class="tools">
        <${Search} label="Find a job" />
        <${Filter} name="since" label="Last" all="7d" choices=${["24h", "30d", "90d"]} />
        <${Filter} name="queue" label="Queue" choices=${values("queue")} />
        <${Filter} name="namespace" label="Namespace" choices=${values("namespace")} />
        <${Filter} name="user" label="User" choices=${values("user")} />
        <${Filter} name="only" label="Show" choices=${["stopped", FAILING]} />
      </div>
      ${!reply.answer ? html`<${Pending} reply=${reply} />` : only === FAILING ? html`<${FailingNodes} answer=${reply.answer} />` : html`
        <p role="status">${counted(jobs.length, "job")}, with ${count(sum(jobs, "gpu_hours"))} GPU-hours.
          ${reply.answer.next && ` Only the newest ${count(all.length)} are searched; choose a namespace, a user or a shorter time.`}</p>
        <${Warnings} warnings=${reply.answer.warnings} />
        <${Table} label="Past jobs" headings=${["Job", "User", "Queue", "GPUs", "Submitted", "Waited", "GPU-hours", ...columns.map(([heading]) => heading), "Outcome"]} items=${jobs} row=${row(columns)}
          current=${jobs.find((job) => nameOf(job) === opened)} />`}
    </section>
    ${opened && html`<${Job} name=${opened} />`}
  </div>`;
}
