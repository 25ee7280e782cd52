// Finds nodes by their name, model, state or domain, or by a job or pod that is on them or would come.
function namesOf(node, domains, mark) {
  const names = [node.name, node.product, node.state, ...(mark?.names ?? []), ...node.uses.flatMap((use) => [use.owner, ...use.pods])];
  for (let domain = domains[node.domain]; domain?.name; domain = domain.above) names.push(domain.name, `${domain.level}=${domain.name}`);
  return names.map((name) => name.toLowerCase());
}

// Where anything has exactly that name, the rest are left out, so that train-7 does not also find train-70.
export function nodesMatching(search, nodes, domains, marks) {
  if (!search) return [];
  const named = nodes.map((node) => [node, namesOf(node, domains, marks.get(node.name))]);
  const those = (matches) => named.filter(([, names]) => names.some(matches)).map(([node]) => node);
  const exact = those((name) => name === search || name.endsWith(`/${search}`));
  return exact.length ? exact : those((name) => name.includes(search));
}
