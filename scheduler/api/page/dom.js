// Names and labels only ever enter the page through here, as text nodes.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const numbers = new Map();

// Gives a gang its number and colour, the same for as long as the page is open.
export function paint(target, gang, numbered = true) {
  if (!numbers.has(gang)) numbers.set(gang, numbers.size + 1);
  target.classList.add("gang");
  target.style.setProperty("--hue", (numbers.get(gang) * 137.5) % 360);
  if (numbered) target.append(String(numbers.get(gang)));
  return target;
}

export const count = (number) => number.toLocaleString("en");
