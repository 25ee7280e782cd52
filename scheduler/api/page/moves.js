// The moves that Berth would make, drawn on the map.
import { ClusterMap } from "./map.js";
import { Caveats, Pending, Table, count, html, tail } from "./parts.js";
import { jobLink } from "./queue.js";
import { post } from "./service.js";

function marksOf(plan) {
  const marks = new Map(plan.freed.map((node) => [node, { kind: "chosen", text: plan.job ? `for ${tail(plan.job.split("/").at(-1), 11)}` : "emptied" }]));
  for (const move of plan.moves.filter((one) => one.from !== one.to)) {
    const detail = `${move.name} moves from ${move.from} to ${move.to}`;
    marks.set(move.from, { kind: "remedy", ...marks.get(move.from), text: `→ ${tail(move.to, 13)}`, detail });
    marks.set(move.to, { kind: "remedy", text: `← ${tail(move.name.split("/")[1], 13)}`, detail });
  }
  return marks;
}

export function Moves() {
  const reply = post("defrag", {});
  const plan = reply.answer;
  if (!plan) return html`<${Pending} reply=${reply} />`;
  const row = (move) => [move.name, move.name, jobLink(move.job), move.from, move.to];
  return html`<h2>${plan.summary}</h2>
    ${plan.moves.length > 0 && html`
      <p>It would lose ${count(plan.gpu_hours_lost)} GPU-hours of work. To have it done: <code>berth defrag --apply</code></p>
      <${Table} label="Moves" headings=${["Pod", "Job", "From", "To"]} items=${plan.moves} row=${row} />
      <${ClusterMap} marks=${marksOf(plan)} about=${plan.summary} below />`}
    <${Caveats} answer=${plan} />`;
}
