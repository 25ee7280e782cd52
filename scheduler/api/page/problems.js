// What is broken, and what to do about each.
import { Pending, Table, count, html, moment, nameOf, nodeLink, quoted, spans } from "./parts.js";
import { jobLink } from "./queue.js";
import { link } from "./route.js";
import { get } from "./service.js";

const command = (words, name) => html`<code>${words} ${quoted(name)}</code>`;
const seeJob = (job, words) => html`<a href=${link({ view: "queue", job: nameOf(job) })}>${words}</a>`;
const describeJob = (job) => html`Its events say why: <code>kubectl -n ${quoted(job.namespace)} get events</code>`;

function stepForJob(job) {
  if (job.state === "degraded") return html`${seeJob(job, "See what would make room")} for a member that waits. If none waits, restart or delete the job.`;
  if (job.cause === "waiting-for-members") return html`Its controller has not made every pod. ${describeJob(job)}`;
  if (job.cause === "over-quota") return html`Submit a smaller job, or raise <a href=${link({ view: "quota", queue: job.queue })}>its queue's limit</a>.`;
  if (["invalid", "dependency-failed"].includes(job.cause)) return "Correct what the reason names, and submit it again.";
  if (["backing-off", "gave-up"].includes(job.cause)) return describeJob(job);
  return seeJob(job, "See what would make it fit");
}

function stepForNode(node) {
  const draining = node.uses.length > 0 && html` <a href=${link({ view: "drain", nodes: node.name })}>See what draining it would do</a>.`;
  if (node.state === "cordoned") return html`Once its maintenance is over: ${command("kubectl uncordon", node.name)}${draining}`;
  return html`Find the fault with ${command("kubectl describe node", node.name)}, and repair or replace the node.${draining}`;
}

const jobRow = (job) => [nameOf(job), jobLink(nameOf(job)), count(job.gpus), job.reason, stepForJob(job)];
const spreadRow = (gang) => [gang.name, jobLink(gang.name), spans(gang), spans(gang, gang.best_spans), "Restart it after its next checkpoint."];
// These end without anyone's help, or by a person's own choice.
const PASSING = ["on-hold", "dependency", "on-order"];

export function Problems() {
  const replies = [get("queue"), get("topology"), get("capacity")];
  const unanswered = replies.find((reply) => !reply.answer);
  if (unanswered) return html`<${Pending} reply=${unanswered} />`;
  const [{ jobs }, { nodes, warnings }, capacity] = replies.map((reply) => reply.answer);
  const suspicions = new Map(capacity.suspect_nodes.map((one) => [one.name, `${one.reason}; until ${moment(one.until)}`]));
  const nodeRow = (node) =>
    [node.name, nodeLink(node.name), count(node.gpus), [node.state, suspicions.get(node.name)].filter(Boolean).join(": "), stepForNode(node)];
  const { degraded = [], incomplete = [], stuck = [] } = Object.groupBy(jobs, (job) => {
    if (job.state === "degraded") return "degraded";
    if (job.cause === "waiting-for-members") return "incomplete";
    return job.cause && !job.position && !PASSING.includes(job.cause) ? "stuck" : "sound";
  });
  const ofJobs = ["Job", "GPUs", "Why", "Next step"];
  const lists = [
    ["Degraded gangs", ofJobs, degraded, jobRow],
    ["Incomplete gangs", ofJobs, incomplete, jobRow],
    ["Jobs that cannot start", ofJobs, stuck, jobRow],
    ["Nodes in trouble", ["Node", "GPUs", "State", "Next step"], nodes.filter((node) => node.state), nodeRow],
    ["Gangs spread wider than they need be", ["Job", "Now", "Best now possible", "Next step"], capacity.spread_gangs, spreadRow],
    ["Warnings", ["Warning"], warnings, (warning) => [warning, warning]],
  ];
  return html`${lists.map(([title, headings, items, row], at) => html`<section key=${title}>
    <h2>${title} <span class="soft">${items.length ? count(items.length) : "none"}</span></h2>
    ${items.length > 0 && html`<${Table} label=${title} rows=${`rows${at}`} step=${25} headings=${headings} items=${items} row=${row} />`}
  </section>`)}
  ${warnings.length > 0 && html`<p class="soft"><code>berth doctor</code> checks the settings, labels and permissions, and says how to mend each.</p>`}`;
}
