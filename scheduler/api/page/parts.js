// What the views share. Names only ever enter the page through these templates, as text.
import { amend, link, route } from "./route.js";
import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export const html = htm.bind(h);
export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 1 });
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${count(100 * share)}%`;
export const money = (amount) => amount?.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }) ?? "";
export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
const WITH_ZONE = new Intl.DateTimeFormat("en", { year: "numeric", month: "short", day: "numeric", hour: "numeric", minute: "2-digit", timeZoneName: "short" });
export const moment = (text) => WITH_ZONE.format(new Date(text));
export const nameOf = (job) => `${job.namespace}/${job.name}`;
export const joined = (items) => items.map((item, at) => [at ? ", " : "", item]);
export const quoted = (word) => (/^\w[\w./=-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
export const hueOf = (name) => [...name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 7) * 137.5 % 360;

export const tail = (name, most) => (name.length > most ? `…${name.slice(1 - most)}` : name);
// Clouds give nodes long names that differ at the end of the host's own part, before any DNS domain.
export const shortNode = (name, most = 17) => tail(name.length > most ? name.replace(/\.([\w-]+\.)*[a-z]{2,}$/, "") : name, most);
export const nodeLink = (name) => (name.includes(" ") ? name : html`<a href=${link({ view: "map", node: name, q: name })}>${name}</a>`);

export function roughly(seconds) {
  const [, unit, name] = [[120, 1, "s"], [7200, 60, "min"], [259200, 3600, "h"], [Infinity, 86400, "d"]].find(([below]) => seconds < below);
  return `${count(Math.round(seconds / unit))} ${name}`;
}

export function spans(answer, counts = answer.spans) {
  const noun = (level, domains) =>
    level === "leaf" && domains > 1 ? `${count(domains)} leaves` : counted(domains, level === "nvlink" ? "NVLink domain" : level);
  const known = Object.entries(counts).filter(([level]) => !answer.missing_levels?.includes(level));
  return known.map(([level, domains]) => noun(level, domains)).join(", ");
}

// The headings of what was measured or priced of these rows of GPU-hours, each with how to make its cell.
export function hourColumns(rows) {
  const [measured, priced] = [rows.some((row) => row.measured_gpu_hours), rows.some((row) => row.cost !== null)];
  const share = (field) => (row) => (row.measured_gpu_hours ? percent(row[field] / row.measured_gpu_hours) : "");
  return Object.entries({
    Busy: measured && share("busy_gpu_hours"),
    Idle: measured && share("idle_gpu_hours"),
    Cost: priced && ((row) => money(row.cost)),
    "Idle cost": priced && measured && ((row) => (row.measured_gpu_hours ? money(row.idle_cost) : "")),
  }).filter(([, cell]) => cell);
}

export function Search({ label, onEnter }) {
  const typed = (event) => amend({ q: event.target.value, match: "", rows: "" });
  return html`<input type="search" placeholder=${label} aria-label=${label} value=${route().q ?? ""} onInput=${typed}
    onKeyDown=${(event) => event.key === "Enter" && onEnter?.()} />`;
}

// A choice that is in the URL stays on offer, even once nothing has it.
export function Filter({ name, label, choices, all = "all" }) {
  const chosen = route()[name] ?? "";
  const offered = [...new Set([...choices, chosen])].filter(Boolean);
  return html`<label class="filter">${label}
    <select value=${chosen} onChange=${(event) => amend({ [name]: event.target.value, rows: "" })}>
      <option value="">${all}</option>
      ${offered.map((choice) => html`<option key=${choice} value=${choice}>${choice}</option>`)}
    </select>
  </label>`;
}

const scrollTo = (row) => row?.scrollIntoView({ block: "nearest" });

// Each row is a key and then its cells. Where the table is narrow a row becomes a card, with the headings beside the cells.
// The `current` item is shown wherever it stands in the list.
export function Table({ headings, items, row, label, rows = "rows", step = 100, current }) {
  const most = Number(route()[rows]) || step;
  const shown = items.filter((item, at) => at < most || item === current);
  const cell = (content, at) => html`<td data-heading=${headings[at]}>${content}</td>`;
  const line = (item, at) => {
    const [key, ...cells] = row(item, at);
    return html`<tr key=${key} aria-current=${item === current || null} ref=${item === current ? scrollTo : null}>${cells.map(cell)}</tr>`;
  };
  return html`<div class="table"><table aria-label=${label}>
      <thead><tr>${headings.map((heading) => html`<th scope="col">${heading}</th>`)}</tr></thead>
      <tbody>${shown.map(line)}</tbody>
    </table></div>
    ${items.length > shown.length && html`<button class="plain" onClick=${() => amend({ [rows]: most + 4 * step })}>
      Show more (${count(items.length - shown.length)} left)
    </button>`}`;
}

let opener = null;

// The focus goes to a panel that opens, and back to what opened it.
function lendFocus(panel) {
  const outside = document.activeElement !== document.body && !document.activeElement.closest(".panel");
  if (panel && outside) opener = document.activeElement;
  if (panel || !outside) (panel ?? opener)?.focus({ preventScroll: true });
}

export function Panel({ title, name, children }) {
  return html`<aside key=${title} class="panel" aria-label="Details" tabindex="-1" ref=${lendFocus}>
    <header><h2>${title}</h2><button class="plain" onClick=${() => amend({ [name]: "" })}>Close</button></header>
    ${children}
  </aside>`;
}

export const Warnings = ({ warnings }) => warnings.map((warning) => html`<p key=${warning} class="bad">⚠ ${warning}</p>`);

export function Pending({ reply }) {
  if (reply.refusal) return html`<p class="bad">${reply.refusal}</p>`;
  return html`<p class="soft">${reply.outage ? "No answer." : "Asking…"}</p>`;
}

export function Others({ answer: { others } }) {
  const one = (jobs) => `${count(jobs.jobs)} ${jobs.state}${jobs.gpus ? ` (${counted(jobs.gpus, "GPU")})` : ""}`;
  const ahead = sum(others, "ahead");
  return others.length > 0 && html`<p class="others">Other teams: ${others.map(one).join(", ")}${ahead > 0 && `; ${count(ahead)} ahead of you`}.</p>`;
}

export function Caveats({ answer }) {
  return answer.not_checked.length > 0 && html`<p class="soft">Not checked: ${answer.not_checked.join("; ")}.</p>`;
}
