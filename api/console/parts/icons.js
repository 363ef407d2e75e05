// Line icons on a 24-unit grid.

const SVG = "http://www.w3.org/2000/svg";
const RING = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";
const PATHS = {
  agent: "M6 8h12a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2v-8a2 2 0 0 1 2-2M12 8V4M9 13v2M15 13v2",
  alert: `${RING}M12 7.5v5M12 16.3v.2`,
  approval: "M12 3l8 3v6c0 4.5-3.4 7.7-8 9c-4.6-1.3-8-4.5-8-9V6zM8.8 12l2.3 2.3l4.2-4.6",
  attach: "M19 11l-7.5 7.5a4.6 4.6 0 0 1-6.5-6.5l8-8a3 3 0 0 1 4.3 4.3l-7.8 7.8a1.4 1.4 0 0 1-2-2L14.5 7",
  budget: "M4.5 18a9 9 0 1 1 15 0M12 13.5l4-4.5",
  check: "M5 12.5l4.5 4.5L19 7.5",
  chevron: "M9.5 6l6 6l-6 6",
  clock: `${RING}M12 7v5l3 2`,
  close: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  code: "M8 7l-5 5l5 5M16 7l5 5l-5 5",
  copy: "M9 9h11v11H9zM15 5V4H4v11h1",
  download: "M12 4v11M7.5 11l4.5 4.5l4.5-4.5M5 20h14",
  external: "M8 16l9-9M9 7h8v8",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4l-4 4",
  model: "M12 3l2.2 6.8L21 12l-6.8 2.2L12 21l-2.2-6.8L3 12l6.8-2.2z",
  person: "M8 8a4 4 0 1 0 8 0a4 4 0 1 0-8 0M4.5 20.5a7.5 6 0 0 1 15 0",
  plus: "M12 5v14M5 12h14",
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l4.5 4.5",
  send: "M12 19V5M6 11l6-6l6 6",
  sessions: "M4 6h9M8 12h9M12 18h8",
  stop: "M7 7h10v10H7z",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4A8.5 8.5 0 1 0 20 14.5",
  tool: "M13 3L5 13.5h6L10.5 21L19 10h-6z",
  unknown: `${RING}M9.5 9.5a2.5 2.5 0 1 1 3.7 2.2c-.8.5-1.2 1-1.2 1.8M12 16.5v.2`,
  workflow: "M4 4h6v6H4zM14 14h6v6h-6zM7 10v4a3 3 0 0 0 3 3h4",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", `icon ${name}-icon`);
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
