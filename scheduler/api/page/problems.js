// What is broken.
import { Pending, Table, count, html, moment, spans } from "./parts.js";
import { jobLink, nameOf } from "./queue.js";
import { link } from "./route.js";
import { get } from "./service.js";

const nodeLink = (name) => html`<a href=${link({ view: "map", node: name, q: name })}>${name}</a>`;
const jobRow = (job) => [nameOf(job), jobLink(nameOf(job)), count(job.gpus), job.reason];

export function Problems() {
  const replies = [get("queue"), get("topology"), get("capacity")];
  const unanswered = replies.find((reply) => !reply.answer);
  if (unanswered) return html`<${Pending} reply=${unanswered} />`;
  const [{ jobs }, { nodes, warnings }, capacity] = replies.map((reply) => reply.answer);
  const suspicions = new Map(capacity.suspect_nodes.map((one) => [one.name, `${one.reason}; until ${moment(one.until)}`]));
  const stuck = (job) => !job.position && job.cause && !["on-hold", "waiting-for-members"].includes(job.cause);
  const lists = [
    ["Degraded gangs", ["Job", "GPUs", "Why"], jobs.filter((job) => job.state === "degraded"), jobRow],
    ["Jobs that cannot start", ["Job", "GPUs", "Why"], jobs.filter(stuck), jobRow],
    ["Nodes in trouble", ["Node", "GPUs", "State"], nodes.filter((node) => node.state),
      (node) => [node.name, nodeLink(node.name), count(node.gpus), [node.state, suspicions.get(node.name)].filter(Boolean).join(": ")]],
    ["Gangs spread wider than they need be", ["Job", "Now", "Best now possible"], capacity.spread_gangs,
      (gang) => [gang.name, jobLink(gang.name), spans(gang), spans(gang, gang.best_spans)]],
    ["Warnings", ["Warning"], warnings, (warning) => [warning, warning]],
  ];
  return lists.map(([title, headings, items, row], at) => html`<section key=${title}>
    <h2>${title} <span class="soft">${items.length ? count(items.length) : "none"}</span></h2>
    ${items.length > 0 && html`<${Table} label=${title} rows=${`rows${at}`} step=${25} headings=${headings} items=${items} row=${row} />`}
  </section>`);
}
