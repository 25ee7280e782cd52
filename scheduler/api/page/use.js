// Which GPUs are held and not used?
import { Caveats, Filter, Others, Pending, Table, Warnings, count, counted, html, money, nameOf, percent, roughly, sum } from "./parts.js";
import { jobLink } from "./queue.js";
import { route } from "./route.js";
import { get } from "./service.js";

const WHEN_IDLE = { report: "Only listed: ask its owner to end it", yield: "Gives way to any job that waits", stop: "Is stopped" };

const modelRow = (use) => [
  use.model,
  use.model,
  count(use.allocated),
  count(use.measured),
  use.measured ? html`<span class="share" style=${{ "--has": percent(use.busy / use.measured), "--due": "100%" }} />
    ${count(use.busy)} <span class="soft">(${percent(use.busy / use.measured)})</span>` : "",
  use.measured ? count(use.idle) : "",
];
const whose = (job) => [nameOf(job), jobLink(nameOf(job)), job.user, job.queue, count(job.gpus)];

export function Use() {
  const { queue } = route();
  const reply = get("idle", { queue });
  const filter = html`<div class="tools">
    <${Filter} name="queue" label="Queue" choices=${get("quota").answer?.queues.map((one) => one.name) ?? []} />
  </div>`;
  if (!reply.answer) return html`${filter}<${Pending} reply=${reply} />`;
  const { jobs, underused, models, warnings, idle_after_seconds: after } = reply.answer;
  const priced = jobs.some((job) => job.idle_cost !== null);
  const idleRow = (job) => [...whose(job), roughly(job.idle_seconds), ...(priced ? [money(job.idle_cost)] : []), WHEN_IDLE[job.when_idle]];
  return html`${filter}
    <${Warnings} warnings=${warnings.filter((text) => text.startsWith("GPU use"))} />
    <h2>Allocated GPUs</h2>
    <${Table} label="Models" rows="models" headings=${["Model", "Allocated", "Measured", "Busy", "Idle"]} items=${models} row=${modelRow} />
    <${Caveats} answer=${reply.answer} />
    <h2>Idle for ${roughly(after)} or more</h2>
    <p role="status">${counted(jobs.length, "job")}, with ${counted(sum(jobs, "gpus"), "GPU")}.</p>
    <${Others} answer=${reply.answer} />
    ${jobs.length > 0 && html`<${Table} label="Idle jobs" items=${jobs} row=${idleRow}
      headings=${["Job", "User", "Queue", "GPUs", "Idle for", ...(priced ? ["Cost"] : []), "What happens"]} />`}
    <h2>Could do with less <span class="soft">${underused.length ? count(underused.length) : "none"}</span></h2>
    ${underused.length > 0 && html`<${Table} label="Underused jobs" rows="underused" items=${underused}
      row=${(job) => [...whose(job), job.advice]} headings=${["Job", "User", "Queue", "GPUs", "Advice"]} />`}`;
}
