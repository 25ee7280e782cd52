// Draws the domains. A domain's contents are built only while it is open, which keeps 5,000 nodes quick.
import { count, element, paint } from "./dom.js";

const NODES_AT_ONCE = 600;
const openedByHand = new Map();

function bar(kind, gpus) {
  const made = element("i", kind);
  made.style.setProperty("--gpus", Math.min(gpus, 16));
  return made;
}

function drawNode(node, marks) {
  const gpus = element("div", "gpus");
  const lines = [node.name, node.product, `${node.free} of ${node.gpus} GPUs free`, node.state];
  let unused = node.gpus;
  for (const use of node.uses) {
    const shown = Math.min(use.gpus, unused);
    unused -= shown;
    lines.push(`${use.gpus} ${use.held ? "held for" : "used by"} ${use.owner}`);
    const drawn = bar(use.held ? "held" : "used", shown);
    if (shown) gpus.append(use.gang ? paint(drawn, use.owner, !use.held) : drawn);
  }
  if (unused) gpus.append(bar(node.free ? "free" : "out", unused));
  for (const [resource, free] of Object.entries(node.slices)) lines.push(`${free} ${resource} free`);
  const made = element("div", "node", element("span", "", node.name), gpus);
  if (!node.gpus) gpus.append(Object.keys(node.slices).length ? "sliced" : "no GPUs");
  made.title = lines.filter(Boolean).join("\n");
  made.setAttribute("role", "img");
  made.setAttribute("aria-label", made.title);
  made.classList.toggle("chosen", marks.chosen.has(node.name));
  made.classList.toggle("unmatched", Boolean(marks.search) && !matches(node, marks.search));
  return made;
}

function matches(node, search) {
  return [node.name, ...node.uses.map((use) => use.owner)].some((name) => name.toLowerCase().includes(search));
}

function fill(parent, branch, marks) {
  parent.append(...branch.domains.map((domain) => drawDomain(domain, marks)));
  const rank = (node) => !(marks.chosen.has(node.name) || (marks.search && matches(node, marks.search)));
  const nodes = branch.nodes.length > NODES_AT_ONCE ? branch.nodes.toSorted((a, b) => rank(a) - rank(b)) : branch.nodes;
  const more = (from) => {
    parent.append(...nodes.slice(from, from + NODES_AT_ONCE).map((node) => drawNode(node, marks)));
    if (from + NODES_AT_ONCE >= nodes.length) return;
    const button = element("button", "", `${count(nodes.length - from - NODES_AT_ONCE)} more nodes`);
    button.onclick = () => { button.remove(); more(from + NODES_AT_ONCE); };
    parent.append(button);
  };
  more(0);
}

function drawDomain(domain, marks) {
  const name = domain.level === "nvlink" && domain.name.length > 24 ? `…${domain.name.slice(-12)}` : domain.name;
  const free = ` ${count(domain.free)} of ${count(domain.gpus)} free`;
  const summary = element("summary", "", element("span", "", `${domain.level} `), element("b", "", name), element("span", "", free));
  const inside = element("div", domain.domains.length ? "inside" : "inside nodes");
  const made = element("details", domain.level, summary, inside);
  made.classList.toggle("has-chosen", domain.chosen);
  made.open = openedByHand.get(domain.path) ?? (marks.small || domain.wanted || domain.only);
  if (made.open) fill(inside, domain, marks);
  summary.onclick = () => {
    openedByHand.set(domain.path, !made.open);
    if (!inside.childElementCount) fill(inside, domain, marks);
  };
  return made;
}

export function forgetOpened() {
  openedByHand.clear();
}

export function drawCluster(target, topology, chosen, search) {
  const root = { domains: [], nodes: [], path: "" };
  const domains = topology.domains.map((domain) => ({ ...domain, domains: [], nodes: [], chosen: false, wanted: false }));
  for (const domain of domains) {
    const parent = domains[domain.parent] ?? root;
    domain.path = `${parent.path}/${domain.level}=${domain.name}`;
    parent.domains.push(domain);
  }
  for (const domain of domains) domain.only = (domains[domain.parent] ?? root).domains.length === 1;
  let opened = 0;
  for (const node of topology.nodes) {
    (domains[node.domain] ?? root).nodes.push(node);
    const isChosen = chosen.has(node.name);
    const wanted = (isChosen || (search && matches(node, search))) && opened++ < NODES_AT_ONCE;
    for (let domain = domains[node.domain]; domain; domain = domains[domain.parent]) {
      domain.chosen ||= isChosen;
      domain.wanted ||= Boolean(wanted);
    }
  }
  target.replaceChildren();
  fill(target, root, { chosen, search, small: topology.nodes.length <= NODES_AT_ONCE });
}
