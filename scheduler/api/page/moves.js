// The moves that Berth would make, drawn on the map.
import { ClusterMap } from "./map.js";
import { Caveats, Pending, Table, count, counted, html, nodeLink, shortNode, tail } from "./parts.js";
import { jobLink } from "./queue.js";
import { post } from "./service.js";

const shortPod = (name) => tail(name.split("/").at(-1), 13);

// By node: every pod that leaves it or comes to it.
function marksOf(plan) {
  const moves = plan.moves.filter((move) => move.from !== move.to);
  const [leaving, coming] = ["from", "to"].map((end) => Map.groupBy(moves, (move) => move[end]));
  const freedFor = plan.job ? `for ${shortPod(plan.job)}` : "emptied";
  return new Map([...new Set([...plan.freed, ...leaving.keys(), ...coming.keys()])].map((node) => {
    const [out = [], into = []] = [leaving.get(node), coming.get(node)];
    const text = [
      out.length > 1 ? `→ ${counted(out.length, "pod")}` : out.length && `→ ${shortNode(out[0].to, 13)}`,
      into.length > 1 ? `← ${counted(into.length, "pod")}` : into.length && `← ${shortPod(into[0].name)}`,
    ].filter(Boolean).join(" ") || freedFor;
    const details = [...out, ...into].map((move) => `${move.name} moves from ${move.from} to ${move.to}`);
    return [node, { kind: plan.freed.includes(node) ? "chosen" : "remedy", text, details, names: into.map((move) => move.name) }];
  }));
}

const lossRow = (loss) => [loss.name, jobLink(loss.name), count(loss.pods), count(loss.gpus), count(loss.gpu_hours)];
const moveRow = (move) => [move.name, move.name, jobLink(move.job), nodeLink(move.from), nodeLink(move.to)];

export function Moves() {
  const reply = post("defrag", {});
  const plan = reply.answer;
  if (!plan) return html`<${Pending} reply=${reply} />`;
  const legend = { chosen: plan.job ? `goes to ${plan.job}` : "is emptied", remedy: "a pod leaves (→) or comes (←)" };
  return html`<h2>${plan.summary}</h2>
    ${plan.moves.length > 0 && html`
      <p>It would lose ${count(plan.gpu_hours_lost)} GPU-hours of work. To have it done: <code>berth defrag --apply</code></p>
      <${Table} label="Restarts" rows="restarts" headings=${["Job", "Pods", "GPUs", "GPU-hours lost"]} items=${plan.losses} row=${lossRow} />
      <${Table} label="Moves" headings=${["Pod", "Job", "From", "To"]} items=${plan.moves} row=${moveRow} />
      <${ClusterMap} marks=${marksOf(plan)} legend=${legend} about=${plan.summary} below />`}
    <${Caveats} answer=${plan} />`;
}
