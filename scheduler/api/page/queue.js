// Where is my job, and when will it start?
import { Story } from "./history.js";
import { Caveats, Filter, Others, Panel, Pending, Search, Table, count, counted, html, joined, moment, nameOf, nodeLink, percent, quoted, roughly, spans, sum } from "./parts.js";
import { link, linkWith, route } from "./route.js";
import { get } from "./service.js";

// Other teams' jobs come as a count, which has no namespace and leads nowhere.
const linked = (name, href) => (name.includes("/") ? html`<a href=${href}>${name}</a>` : name);
export const jobLink = (name) => linked(name, link({ view: "queue", job: name }));
const mapLink = (name) => linked(name, link({ view: "map", q: name }));
const ownLink = (name) => linked(name, linkWith({ job: name }));

function starts(job) {
  if (job.latest_start_seconds === null) return job.position ? "unknown" : "";
  const [earliest, latest] = [job.earliest_start_seconds, job.latest_start_seconds].map(roughly);
  if (!job.earliest_start_seconds) return job.latest_start_seconds ? `within ${latest}` : "now";
  return earliest === latest ? `in ${latest}` : `in ${earliest} to ${latest}`;
}

function busy(job) {
  if (job.idle_seconds !== null) return html`<a class="bad" href=${link({ view: "use" })}>idle for ${roughly(job.idle_seconds)}</a>`;
  return job.activity === null ? "" : percent(job.activity);
}

const row = (measured) => (job) => [
  `${nameOf(job)} ${job.since}`,
  job.position,
  ownLink(nameOf(job)),
  html`<span class="state ${job.state}">${job.state}</span>`,
  job.queue,
  count(job.gpus),
  ...(measured ? [busy(job)] : []),
  roughly(job.age_seconds),
  starts(job),
  job.reason ? html`${job.reason}${job.blocked_by.length > 0 && html`<div class="soft">
    Waits for ${joined(job.blocked_by.map(ownLink))}
  </div>`}` : job.advice,
];

const MOST_LINKS = 8;

function Remedy({ remedy }) {
  const places = [...remedy.losses.map((loss) => mapLink(loss.name)), ...[...new Set(remedy.nodes)].map(nodeLink)];
  return html`<li>${remedy.summary}${places.length > 0 && html`<div class="soft">On the map: ${joined(places.slice(0, MOST_LINKS))}</div>`}</li>`;
}

const Gone = ({ name }) => html`<p>It is not in the cluster now, so it has ended or was deleted.${" "}
  <a href=${link({ view: "history", job: name })}>Look for it in the history</a>.</p>`;

function Job({ name, job }) {
  const [namespace, ...rest] = name.split("/");
  const reply = get(`explain/${encodeURIComponent(namespace)}/${encodeURIComponent(rest.join("/"))}`);
  const found = reply.answer;
  return html`<${Panel} title=${name} name="job">
    ${!found ? reply.absent ? html`<${Gone} name=${name} />` : html`<${Pending} reply=${reply} />` : html`
      <p><span class="state ${found.state}">${found.state}</span>
        ${" "}${counted(found.members, "pod")}${found.place_in_line && `, number ${count(found.place_in_line)} in line`}
        ${job && `; priority ${job.priority}, since ${moment(job.since)}`}</p>
      ${job?.running_pods > 0 && html`<p>${count(job.running_pods)} of ${counted(job.pods, "pod")} running for ${roughly(job.elapsed_seconds)}, on ${counted(job.nodes.length, "node")}.</p>`}
      ${job?.position && html`<p>Estimated start: <b>${starts(job)}</b></p>`}
      ${found.reason && html`<p>${found.reason}</p>`}
      ${found.blocked_by.length > 0 && html`<p>Waits for ${joined(found.blocked_by.map(ownLink))}.</p>`}
      ${found.activity !== null && html`<p>Its busiest GPU: ${busy(found)}.${found.advice && ` It could do with less: ${found.advice}.`}</p>`}
      ${found.assignments.length > 0 && html`<p>Spans ${spans(found)}. <a href=${link({ view: "map", q: name })}>Show on the map</a></p>`}
      ${found.remedies.length > 0 && html`<h3>Any one of these makes it fit</h3>
        <ul>${found.remedies.map((remedy) => html`<${Remedy} remedy=${remedy} />`)}</ul>`}
      ${job?.position && html`<p class="soft">To steer it: <code>berth top ${quoted(name)}</code>, or <code>hold</code> it.</p>`}
      ${found.cause === "on-hold" && html`<p class="soft">To let it start: <code>berth release ${quoted(name)}</code></p>`}
      ${found.past.length > 0 && html`<h3>Its past</h3>${found.past.map((one) => html`<${Story} job=${one} />`)}`}
      <${Caveats} answer=${found} />`}
  <//>`;
}

export function Queue() {
  const { q = "", queue, namespace, state, job: opened } = route();
  const reply = get("queue", { queue });
  const queues = get("quota").answer?.queues.map((one) => one.name) ?? [];
  const all = reply.answer?.jobs ?? [];
  const search = q.trim().toLowerCase();
  const wanted = (job) => [[namespace, job.namespace], [state, job.state]].every(([asked, has]) => !asked || asked === has);
  const jobs = all.filter((job) => wanted(job) && nameOf(job).toLowerCase().includes(search));
  const measured = all.some((job) => job.activity !== null);
  const current = all.find((job) => nameOf(job) === opened);
  const waiting = jobs.filter((job) => job.position);
  const values = (field) => [...new Set(all.map((job) => job[field]))].sort();
  return html`<div class="beside">
    <section>
      <div class="tools">
        <${Search} label="Find a job" />
        <${Filter} name="queue" label="Queue" choices=${queues} />
        <${Filter} name="namespace" label="Namespace" choices=${values("namespace")} />
        <${Filter} name="state" label="State" choices=${values("state")} />
      </div>
      ${!reply.answer ? html`<${Pending} reply=${reply} />` : html`
        <p role="status">${counted(jobs.length, "job")}; ${count(waiting.length)} in line, for ${counted(sum(waiting, "gpus"), "GPU")}.</p>
        <${Others} answer=${reply.answer} />
        <${Table} label="Jobs" headings=${["#", "Job", "State", "Queue", "GPUs", ...(measured ? ["Busy"] : []), "Age", "Starts", "Why"]} items=${jobs} row=${row(measured)} current=${current} />
        <${Caveats} answer=${reply.answer} />`}
    </section>
    ${opened && html`<${Job} name=${opened} job=${current} />`}
  </div>`;
}
