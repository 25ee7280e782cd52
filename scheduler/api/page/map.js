// The cluster as nested domains. A domain's contents are built only while it is open, which keeps 5,000 nodes quick.
import { Panel, Pending, Search, count, counted, html, hueOf, shortNode, sum, tail } from "./parts.js";
import { jobLink } from "./queue.js";
import { amend, link, route } from "./route.js";
import { nodesMatching } from "./search.js";
import { get } from "./service.js";

const NODES_AT_ONCE = 600;
const MOST_MATCHES_SHOWN = 2500;
const trees = new WeakMap();
const byHand = { about: null, open: new Map(), more: new Map() };
let scrolledTo = "";
const forgetScroll = (section) => section || (scrolledTo = "");

function treeOf(topology) {
  if (!trees.has(topology)) {
    const root = { path: "", domains: [], nodes: [], faults: 0 };
    const domains = [];
    for (const domain of topology.domains) {
      const above = domains[domain.parent] ?? root;
      domains.push({ ...domain, above, path: `${above.path}/${domain.level}=${domain.name}`, domains: [], nodes: [], faults: 0 });
      above.domains.push(domains.at(-1));
    }
    for (const node of topology.nodes) {
      (domains[node.domain] ?? root).nodes.push(node);
      for (let domain = domains[node.domain]; domain && node.state; domain = domain.above) domain.faults += 1;
    }
    trees.set(topology, { root, domains });
  }
  return trees.get(topology);
}

function Gpus({ node }) {
  const bar = (kind, gpus, hue) => gpus > 0 && html`<i class=${kind} style=${{ "--gpus": Math.min(gpus, 16), "--hue": hue }} />`;
  let unused = node.gpus;
  const bars = node.uses.map((use) => {
    const shown = Math.min(use.cards, unused);
    unused -= shown;
    return bar(`${use.held ? "held" : "used"} ${use.gang ? "gang" : ""}`, shown, hueOf(use.owner));
  });
  const without = Object.keys(node.slices).length ? "sliced" : "no GPUs";
  return html`<span class="gpus">${node.gpus ? [bars, bar(node.free || (node.cards.length && !node.state) ? "free" : "out", unused)] : without}</span>`;
}

function Node({ node, look }) {
  const mark = look.marks.get(node.name);
  const [first, ...others] = node.uses;
  const owners = first && tail(first.owner.split("/").at(-1), others.length ? 12 : 15) + (others.length ? ` +${others.length}` : "");
  const trouble = node.state || (node.taints.length > 0 && "tainted");
  const classes = {
    node: true,
    [mark?.kind]: mark,
    faulty: node.state,
    unmatched: look.matches && !look.matches.has(node),
    current: node === look.current,
  };
  return html`<button
    class=${Object.keys(classes).filter((name) => classes[name]).join(" ")}
    style=${{ "--mark": mark?.hue }}
    aria-label=${[node.name, `${node.free} of ${node.gpus} GPUs free`, trouble, mark?.text].filter(Boolean).join(", ")}
    onClick=${() => amend({ node: node.name })}
  >
    <span class="name">${shortNode(node.name)}</span>
    <${Gpus} node=${node} />
    <small class=${trouble ? "bad" : ""}>${trouble ? `⚠ ${trouble}` : owners}</small>
    ${mark && html`<small class="mark">${mark.text}</small>`}
  </button>`;
}

function Inside({ branch, look }) {
  const most = byHand.more.get(branch.path) ?? (look.onlyMatches && look.wanted.has(branch) ? 0 : NODES_AT_ONCE);
  const nodes = branch.nodes.filter((node, at) => at < most || look.wanted.has(node));
  const showMore = () => {
    byHand.more.set(branch.path, most + NODES_AT_ONCE);
    amend({});
  };
  return html`<div class="inside">
    ${branch.domains.map((domain) => html`<${Domain} key=${domain.path} domain=${domain} look=${look} />`)}
    ${nodes.map((node) => html`<${Node} key=${node.name} node=${node} look=${look} />`)}
    ${nodes.length < branch.nodes.length && html`<button class="plain" onClick=${showMore}>${count(branch.nodes.length - nodes.length)} more nodes</button>`}
  </div>`;
}

function Domain({ domain, look }) {
  const open = byHand.open.get(domain.path) ?? (look.small || look.wanted.has(domain) || domain.above.domains.length === 1);
  const toggle = (event) => {
    event.preventDefault();
    byHand.open.set(domain.path, !open);
    amend({});
  };
  return html`<details open=${open} class=${domain.level}>
    <summary onClick=${toggle}>
      <span class="soft">${domain.level}</span> <b>${tail(domain.name, 24)}</b>
      <span class="soft"> ${count(domain.free)} of ${count(domain.gpus)} free</span>
      ${domain.faults > 0 && html`<span class="bad"> ⚠ ${count(domain.faults)}</span>`}
      ${look.found.has(domain) && html`<b class="accent"> ${count(look.found.get(domain))} found</b>`}
      ${look.marked.has(domain) && html`<span class="accent"> ✓</span>`}
    </summary>
    ${open && html`<${Inside} branch=${domain} look=${look} />`}
  </details>`;
}

function NodeDetails({ node, domain, mark }) {
  const slices = Object.entries(node.slices).map(([resource, free]) => `${count(free)} ${resource} free`);
  return html`<${Panel} title=${node.name} name="node">
    <p>${[node.product, `${node.free} of ${counted(node.gpus, "GPU")} free`, ...slices].filter(Boolean).join(" · ")}</p>
    ${node.state && html`<p class="bad">⚠ ${node.state}</p>`}
    ${node.taints.length > 0 && html`<p>Tainted: ${node.taints.join(", ")}</p>`}
    ${mark && (mark.details?.length ? mark.details : [mark.text]).map((line) => html`<p class="accent">${line}</p>`)}
    <ul>${node.uses.map((use) => html`<li>${use.cards < use.gpus && `${use.cards} of `}${counted(use.gpus, "GPU")} ${use.held ? "held for" : "used by"} ${jobLink(use.owner)}</li>`)}</ul>
    ${node.cards.length > 0 && html`<ol class="cards" start="0">${node.cards.map((card) => html`<li title=${card.id}>
      <meter value=${card.used} /> ${card.state || `${count(card.free_mebibytes)} of ${count(card.mebibytes)} MiB free`}, ${counted(card.users, "user")}
    </li>`)}</ol>`}
    <p><a href=${link({ view: "drain", nodes: node.name })}>What would draining it do?</a></p>
    <p class="soft">${domain?.path.slice(1).replaceAll("/", " › ")}</p>
  <//>`;
}

// How many of the nodes are in each domain that has any.
function tally(nodes, domains) {
  const counts = new Map();
  for (const node of nodes) {
    for (let domain = domains[node.domain]; domain?.name; domain = domain.above) counts.set(domain, (counts.get(domain) ?? 0) + 1);
  }
  return counts;
}

const Legend = ({ marks, legend }) => html`<p class="legend soft">
  <span><i class="free" /> free</span><span><i class="used" /> used by a lone pod</span>
  <span><i class="used gang" style="--hue: 150" /><i class="used gang" style="--hue: 300" /> used by a gang, each in its own colour</span>
  <span><i class="held" /> held</span><span><i class="out" /> unavailable</span>
  ${[...new Set([...marks.values()].map((mark) => mark.kind))].map((kind) => html`<span><i class=${kind} /> ${legend[kind]}</span>`)}
</p>`;

// `marks` are by node name, `legend` words their kinds, and `about` names the answer that they are from.
// A map `below` its answer does not scroll that away.
export function ClusterMap({ marks = new Map(), legend = {}, about = "", below = false }) {
  const reply = get("topology");
  const { q = "", match, node: opened } = route();
  const topology = reply.answer;
  if (!topology) return html`<${Pending} reply=${reply} />`;

  const { root, domains } = treeOf(topology);
  const rest = topology.other_nodes ?? { nodes: 0, gpus: 0, free: 0 };
  const search = q.trim().toLowerCase();
  const found = nodesMatching(search, topology.nodes, domains, marks);
  const at = (Number(match) || 0) % found.length;
  const selected = topology.nodes.find((node) => node.name === opened);
  const marked = topology.nodes.filter((node) => marks.has(node.name));
  const wanted = [found[at], selected, ...found.slice(0, MOST_MATCHES_SHOWN), ...marked.slice(0, NODES_AT_ONCE)].filter(Boolean);
  const small = topology.nodes.length <= NODES_AT_ONCE;
  const look = {
    marks,
    matches: search && new Set(found),
    current: found[at],
    small,
    onlyMatches: search && !small,
    wanted: new Set([...wanted, ...tally(wanted, domains).keys()]),
    found: tally(found, domains),
    marked: tally(marked, domains),
  };

  const subject = JSON.stringify([about, search, match]);
  if (subject !== byHand.about) {
    Object.assign(byHand, { about: subject, open: new Map(), more: new Map() });
    scrolledTo = "";
  }
  const next = () => amend({ match: (Number(match) || 0) + 1 });
  if (subject !== scrolledTo && (search ? found : marked).length) {
    scrolledTo = subject;
    const block = search ? "center" : "nearest";
    const beside = search || (!below && matchMedia("(min-width: 900px)").matches);
    if (beside) requestAnimationFrame(() => document.querySelector(search ? ".node.current" : ".node:has(.mark)")?.scrollIntoView({ block }));
  }

  return html`<section aria-label="Map" ref=${forgetScroll}>
    <div class="tools sticky">
      <${Search} label="Find a node, job, pod, domain or model" onEnter=${next} />
      <span role="status">${search
        ? found.length ? `${count(at + 1)} of ${counted(found.length, "node")}` : "Nothing found"
        : `${count(rest.free + sum(topology.nodes, "free"))} of ${counted(rest.gpus + sum(topology.nodes, "gpus"), "GPU")} free on ${counted(rest.nodes + topology.nodes.length, "node")}`}</span>
      ${found.length > 1 && html`<button class="plain" onClick=${next}>Next</button>`}
    </div>
    <${Legend} marks=${marks} legend=${legend} />
    ${rest.nodes > 0 && html`<p class="soft">You may not list nodes, so only those with your pods are shown.</p>`}
    <div id="cluster"><${Inside} branch=${root} look=${look} /></div>
    ${selected && html`<div class="floating"><${NodeDetails} node=${selected} domain=${domains[selected.domain]} mark=${marks.get(opened)} /></div>`}
  </section>`;
}
