// The cluster as nested domains. A domain's contents are built only while it is open, which keeps 5,000 nodes quick.
import { Panel, Pending, Search, count, counted, html, hueOf, sum, tail } from "./parts.js";
import { jobLink } from "./queue.js";
import { amend, route } from "./route.js";
import { get } from "./service.js";

const NODES_AT_ONCE = 600;
const trees = new WeakMap();
const byHand = { about: null, open: new Map(), more: new Map() };
let scrolledTo = "";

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
  const open = () => amend({ node: node.name });
  return html`<button
    class=${Object.keys(classes).filter((name) => classes[name]).join(" ")}
    style=${{ "--mark": mark?.hue }}
    aria-label=${[node.name, `${node.free} of ${node.gpus} GPUs free`, trouble, mark?.text].filter(Boolean).join(", ")}
    onClick=${open}
    onFocus=${(event) => event.target.matches(":focus-visible") && open()}
  >
    <span class="name">${tail(node.name, 15)}</span>
    <${Gpus} node=${node} />
    <small class=${trouble ? "bad" : ""}>${trouble ? `⚠ ${trouble}` : owners}</small>
    ${mark && html`<small class="mark">${mark.text}</small>`}
  </button>`;
}

function Inside({ branch, look }) {
  const most = byHand.more.get(branch.path) ?? NODES_AT_ONCE;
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
    ${mark && html`<p class="accent">${mark.detail ?? mark.text}</p>`}
    <ul>${node.uses.map((use) => html`<li>${use.cards < use.gpus && `${use.cards} of `}${counted(use.gpus, "GPU")} ${use.held ? "held for" : "used by"} ${jobLink(use.owner)}</li>`)}</ul>
    ${node.cards.length > 0 && html`<ol class="cards" start="0">${node.cards.map((card) => html`<li title=${card.id}>
      <meter value=${card.used} /> ${card.state || `${count(card.free_mebibytes)} of ${count(card.mebibytes)} MiB free`}, ${counted(card.users, "user")}
    </li>`)}</ol>`}
    <p class="soft">${domain?.path.slice(1).replaceAll("/", " › ")}</p>
  <//>`;
}

// `marks` are by node name, and `about` names the answer that they are from. A map `below` its answer does not scroll that away.
export function ClusterMap({ marks = new Map(), about = "", below = false }) {
  const reply = get("topology");
  const { q = "", match, node: opened } = route();
  const topology = reply.answer;
  if (!topology) return html`<${Pending} reply=${reply} />`;

  const { root, domains } = treeOf(topology);
  const rest = topology.other_nodes ?? { nodes: 0, gpus: 0, free: 0 };
  const search = q.trim().toLowerCase();
  const texts = (node) => [node.name, node.state, marks.get(node.name)?.detail ?? "", ...node.uses.map((use) => use.owner)];
  const found = search ? topology.nodes.filter((node) => texts(node).some((text) => text.toLowerCase().includes(search))) : [];
  const at = (Number(match) || 0) % found.length;
  const selected = topology.nodes.find((node) => node.name === opened);
  const marked = topology.nodes.filter((node) => marks.has(node.name));
  const withDomains = (nodes) => {
    const all = new Set(nodes);
    for (const node of nodes) for (let domain = domains[node?.domain]; domain; domain = domain.above) all.add(domain);
    return all;
  };
  const look = {
    marks,
    matches: search && new Set(found),
    current: found[at],
    small: topology.nodes.length <= NODES_AT_ONCE,
    wanted: withDomains([found[at], selected, ...found.slice(0, 20), ...marked.slice(0, NODES_AT_ONCE)]),
    marked: withDomains(marked),
  };

  const subject = JSON.stringify([about, search, at]);
  if (subject !== byHand.about) Object.assign(byHand, { about: subject, open: new Map() });
  if (subject !== scrolledTo && (search ? found : marked).length) {
    scrolledTo = subject;
    const block = search ? "center" : "nearest";
    const beside = search || (!below && matchMedia("(min-width: 900px)").matches);
    if (beside) requestAnimationFrame(() => document.querySelector(search ? ".node.current" : ".node:has(.mark)")?.scrollIntoView({ block }));
  }

  return html`<section aria-label="Map">
    <div class="tools sticky">
      <${Search} label="Find a node or job" />
      <span role="status">${search
        ? found.length ? `${count(at + 1)} of ${counted(found.length, "node")}` : "Nothing found"
        : `${count(rest.free + sum(topology.nodes, "free"))} of ${counted(rest.gpus + sum(topology.nodes, "gpus"), "GPU")} free on ${counted(rest.nodes + topology.nodes.length, "node")}`}</span>
      ${found.length > 1 && html`<button class="plain" onClick=${() => amend({ match: at + 1 })}>Next</button>`}
    </div>
    <p class="legend soft">
      <span><i class="free" /> free</span><span><i class="used" /> used</span><span><i class="held" /> held</span>
      <span><i class="out" /> unavailable</span>
    </p>
    ${rest.nodes > 0 && html`<p class="soft">You may not list nodes, so only those with your pods are shown.</p>`}
    <div id="cluster"><${Inside} branch=${root} look=${look} /></div>
    ${selected && html`<div class="floating"><${NodeDetails} node=${selected} domain=${domains[selected.domain]} mark=${marks.get(opened)} /></div>`}
  </section>`;
}
