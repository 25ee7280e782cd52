// All that a view shows is in its URL: #/VIEW?name=value
export function route() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/);
  return { view, ...Object.fromEntries(new URLSearchParams(query)) };
}

export function link({ view, ...parameters }) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return `#/${view}${query && `?${query}`}`;
}

export const linkWith = (changes) => link({ ...route(), ...changes });

// For typing and moving the focus, which should not each take a press of Back to undo.
export function amend(changes) {
  history.replaceState(null, "", linkWith(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}
