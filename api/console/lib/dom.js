// Building DOM. A string always becomes a text node: nothing in the console parses HTML.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `onclick` and the like add listeners, `style` is an object, and `false` or null leaves a thing out. */
export function h(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...present(children));
  return node;
}

export const onTouchScreen = () => matchMedia("(pointer: coarse)").matches;

const drawn = new WeakMap();

/**
 * Make `parent` hold one node for each [key, state, build]. A node is rebuilt only when its state changes, so that
 * focus, selections and half-filled forms outlive a refresh.
 */
export function keyed(parent, entries) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  for (const [key, state, build] of entries.filter(Boolean)) {
    const [old, signature] = [before.get(key), JSON.stringify(state)];
    const node = old && old.signature === signature ? old.node : build();
    if (old?.node.open) node.open = true;
    after.set(key, { signature, node });
  }
  for (const [key, { node }] of before) if (after.get(key)?.node !== node) node.remove();
  let next = parent.firstChild;
  for (const { node } of after.values()) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  drawn.set(parent, after);
}
