// Who uses what: the tree of queues, use by day, and the bookings.
import { Caveats, Filter, Pending, Table, Warnings, count, counted, hourColumns, html, moment, percent, roughly, sum } from "./parts.js";
import { link, route } from "./route.js";
import { get } from "./service.js";

const SERIES = 7;
const DAY = 86_400_000;
const HOURS = ["gpu_hours", "measured_gpu_hours", "busy_gpu_hours", "idle_gpu_hours", "cost", "idle_cost"];

// Models go in brackets after the GPUs that they are among, where side by side they would read as a sum.
function amounts({ gpu, cpu, memory, ...models }) {
  const byModel = Object.entries(models).map(([model, cards]) => `${count(cards)} ${model}`).join(", ");
  return [
    gpu === undefined ? byModel : counted(gpu, "GPU") + (byModel && ` (${byModel})`),
    cpu !== undefined && counted(cpu, "CPU"),
    memory !== undefined && `${count(memory / 2 ** 30)}Gi`,
  ].filter(Boolean).join(", ");
}

const withoutZeros = (some) => Object.fromEntries(Object.entries(some).filter(([, amount]) => amount));
const lender = ({ queue, resource, amount }) => html`<div class="soft">${amounts({ [resource]: amount })} from ${queue}</div>`;

function borrowed(queue) {
  const all = amounts(withoutZeros(queue.borrowed));
  return all && [all, queue.lenders.map(lender)];
}

const busy = ({ models }) => (sum(models, "measured") ? `${count(sum(models, "busy"))} of ${count(sum(models, "measured"))} GPUs` : "");

const queueRow = (measured) => (queue) => [
  queue.name,
  html`<a class="nested" style=${{ "--depth": queue.depth }} href=${link({ view: "queue", queue: queue.name })}>${queue.name}</a>`,
  amounts(withoutZeros(queue.used)) || "0",
  ...(measured ? [busy(queue)] : []),
  amounts(queue.guaranteed),
  amounts(queue.limit) || html`<span class="soft">none</span>`,
  borrowed(queue),
  html`<span class="share" style=${{ "--has": percent(queue.share), "--due": percent(queue.fair_share) }} />
    ${percent(queue.share)} <span class="soft">(fair: ${percent(queue.fair_share)})</span>`,
  counted(queue.decayed_usage, "GPU"),
  count(queue.waiting_jobs),
];

const BUDGET_STATES = { ok: "", "nearly-spent": "Nearly spent", spent: "Spent: its jobs start only on what nobody else wants" };
const budgetRow = ({ name, budget }) => [
  name,
  name,
  `${count(budget.gpu_hours)} a ${budget.period}`,
  count(budget.spent_gpu_hours),
  moment(budget.renews),
  html`<span class="bad">${BUDGET_STATES[budget.state]}</span>`,
];

function totalOf(name, rows) {
  const known = (field) => (rows.some((row) => row[field] !== null) ? sum(rows, field) : null);
  return { name, ...Object.fromEntries(HOURS.map((field) => [field, known(field)])) };
}

function UseByDay({ usage, by }) {
  const totals = [...Map.groupBy(usage.rows, (row) => row[by])].map(([name, rows]) => totalOf(name, rows));
  if (!totals.length) return html`<p class="soft">No use has been counted since ${usage.since}.</p>`;
  totals.sort((one, other) => other.gpu_hours - one.gpu_hours);
  // By name, so that a series keeps its colour when the totals cross.
  const named = totals.slice(0, SERIES).map((total) => total.name).sort();
  const paint = (name) => ({ class: named.includes(name) ? "used gang" : "used", style: { "--hue": 255 + named.indexOf(name) * 103 } });
  const byDay = Map.groupBy(usage.rows, (row) => row.day);
  const first = Date.parse(usage.since);
  const length = Math.floor((Math.max(Date.now(), Date.parse(usage.rows.at(-1).day)) - first) / DAY) + 1;
  const days = Array.from({ length: Math.min(length, 400) }, (_, at) => new Date(first + at * DAY).toISOString().slice(0, 10));
  const peak = Math.max(...[...byDay.values()].map((rows) => sum(rows, "gpu_hours")));
  const slice = (row) => html`<i class=${paint(row[by]).class} title="${row.day}, ${row[by]}: ${count(row.gpu_hours)} GPU-hours"
    style=${{ ...paint(row[by]).style, height: `${(100 * row.gpu_hours) / (peak || 1)}%` }} />`;
  const dayRow = ([day, rows]) => [day, day, count(sum(rows, "gpu_hours")), rows.map((one) => `${one[by]}: ${count(one.gpu_hours)}`).join("; ")];
  const columns = hourColumns(totals);
  const row = (total) => [
    total.name,
    html`<i ...${paint(total.name)} /> ${total.name}`,
    count(total.gpu_hours),
    percent(total.gpu_hours / (usage.gpu_hours || 1)),
    ...columns.map(([, cell]) => cell(total)),
  ];
  return html`<figure role="img" aria-label="GPU-hours for each day, by ${by}. The tables below have the figures.">
      <figcaption class="soft">Up to ${count(peak)} GPU-hours a day</figcaption>
      <div class="days">${days.map((day) => html`<div key=${day}>${byDay.get(day)?.map(slice)}</div>`)}</div>
      <div class="axis soft"><span>${days[0]}</span><span>${days.at(-1)} (UTC)</span></div>
    </figure>
    <${Table} label="Use" rows="totals" step=${20} headings=${[by[0].toUpperCase() + by.slice(1), "GPU-hours", "Of all", ...columns.map(([heading]) => heading)]} items=${totals} row=${row} />
    <details>
      <summary>GPU-hours on each day</summary>
      <${Table} label="Days" rows="days" step=${31} headings=${["Day (UTC)", "GPU-hours", `By ${by}`]} items=${[...byDay].reverse()} row=${dayRow} />
    </details>`;
}

const bookingRow = (one) => [one.name, one.name, one.state, one.domain, count(one.nodes), moment(one.start), moment(one.until), one.queues.join(", ") || "maintenance"];

const loanRow = (loan) => [loan.queue, loan.queue, amounts({ [loan.resource]: loan.amount }), loan.jobs.join(", "), loan.why];

const Owed = ({ queue }) => html`<h3>${queue.name} waits for ${count(queue.owed_gpus)} GPUs within its guarantee</h3>
  ${queue.loans.length
    ? html`<${Table} label="Loans of ${queue.name}" rows="loans" items=${queue.loans} row=${loanRow}
        headings=${["Borrower", "Has borrowed", "Jobs", "Why it is not back"]} />`
    : html`<p class="soft">No other queue borrows them. <a href=${link({ view: "queue", queue: queue.name })}>Its jobs</a> say why they wait.</p>`}`;

function Shortfall({ queue }) {
  const causes = Object.entries(queue.below_guarantee_seconds);
  const total = causes.reduce((seconds, [, more]) => seconds + more, 0);
  return causes.length > 0 && html`<p>In the last 7 days, <b>${queue.name}</b> had jobs waiting below its guarantee for ${roughly(total)}:${" "}
    ${causes.map(([cause, seconds]) => `${cause} ${roughly(seconds)}`).join(", ")}.</p>`;
}

export function Quota() {
  const { queue, namespace, since = "30d", by = "queue" } = route();
  const [whole, quota] = [get("quota"), get("quota", { queue, namespace })];
  const usage = get("usage", { queue, namespace, since, by: `day,${by}` });
  const namespaces = get("usage", { since, by: "namespace" }).answer?.rows.map((row) => row.namespace) ?? [];
  const measured = quota.answer?.queues.some((one) => one.models.length);
  const budgeted = quota.answer?.queues.filter((one) => one.budget) ?? [];
  const bookings = quota.answer?.bookings ?? [];
  return html`<div class="tools">
      <${Filter} name="queue" label="Queue" choices=${whole.answer?.queues.map((one) => one.name) ?? []} />
      <${Filter} name="namespace" label="Namespace" choices=${namespaces} />
    </div>
    <h2>Queues</h2>
    ${!quota.answer ? html`<${Pending} reply=${quota} />` : html`
      <${Warnings} warnings=${quota.answer.warnings} />
      <${Table} label="Queues" items=${quota.answer.queues} row=${queueRow(measured)}
        headings=${["Queue", "Used", ...(measured ? ["Busy"] : []), "Guaranteed", "Limit", "Borrowed", "Share of the cluster", "Past use", "Waiting"]} />
      <p class="soft">Past use is the GPUs that a queue has had on average, with recent days counting most. The least goes first in line.</p>
      ${quota.answer.queues.map((one) => html`<${Shortfall} key=${one.name} queue=${one} />`)}
      ${quota.answer.queues.filter((one) => one.owed_gpus).map((one) => html`<${Owed} key=${one.name} queue=${one} />`)}
      <${Caveats} answer=${quota.answer} />`}
    ${budgeted.length > 0 && html`<h2>Budgets</h2><${Table} label="Budgets" rows="budgets" items=${budgeted} row=${budgetRow}
      headings=${["Queue", "GPU-hours", "Spent", "Renews", "State"]} />`}
    <h2>Use over time</h2>
    <div class="tools">
      <${Filter} name="since" label="Last" all="30d" choices=${["7d", "90d"]} />
      <${Filter} name="by" label="By" all="queue" choices=${["namespace", "model", "user"]} />
    </div>
    ${usage.answer ? html`<${UseByDay} usage=${usage.answer} by=${usage.answer.by.at(-1)} />` : html`<${Pending} reply=${usage} />`}
    <h2>Bookings</h2>
    ${bookings.length
      ? html`<${Table} label="Bookings" rows="bookings" headings=${["Booking", "State", "Domain", "Nodes", "From", "Until", "For"]} items=${bookings} row=${bookingRow} />`
      : quota.answer && html`<p class="soft">None.</p>`}`;
}
