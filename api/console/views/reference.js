// The API's reference, drawn from its OpenAPI document. It needs no token.

import { fill, h } from "../lib/dom.js";
import { icon } from "../parts/icons.js";
import { page } from "../parts/widgets.js";

const MAX_DEPTH = 5;

/** A schema in the manner of a TypeScript type. */
function shape(schema, schemas, depth = 0) {
  const inner = (each) => shape(each, schemas, depth);
  if (schema.$ref) {
    const name = schema.$ref.split("/").pop();
    return depth < MAX_DEPTH ? inner(schemas[name]) : name;
  }
  if (schema.anyOf)
    return schema.anyOf
      .filter((each) => each.type !== "null")
      .map(inner)
      .join(" | ");
  if (schema.enum) return schema.enum.map((each) => JSON.stringify(each)).join(" | ");
  if (schema.items) return `[${inner(schema.items)}]`;
  if (!schema.properties) return schema.format ?? schema.type ?? "any";
  const indent = "  ".repeat(depth);
  const line = ([name, each]) =>
    `${indent}  ${name}${schema.required?.includes(name) ? "" : "?"}: ${shape(each, schemas, depth + 1)}\n`;
  return `{\n${Object.entries(schema.properties).map(line).join("")}${indent}}`;
}

function particulars({ description, parameters = [], requestBody, responses }, schemas) {
  const section = (title, text) => text && [h("h3", null, title), h("pre", null, text)];
  const content = (body) =>
    Object.entries(body?.content ?? {})
      .map(([type, { schema }]) => (type === "application/json" ? shape(schema, schemas) : type))
      .join("\n");
  const query = parameters
    .filter((each) => each.in === "query")
    .map((each) => `${each.name}?: ${shape(each.schema, schemas)}`);
  return [
    description && h("p", null, description),
    section("Query", query.join("\n")),
    section("Body", content(requestBody)),
    Object.entries(responses).map(([status, body]) =>
      section(status === "default" ? "Failure" : `Answer ${status}`, content(body)),
    ),
  ];
}

export async function referenceView() {
  const { paths, components } = await (await fetch("openapi.json")).json();
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, route]) => ({ path, method, ...route })),
  );
  const entry = (route) => {
    const body = h("div", { class: "stack" });
    const heading = h(
      "summary",
      null,
      icon("chevron"),
      h("b", { class: `method ${route.method}` }, route.method),
      h("code", null, route.path),
    );
    return h(
      "details",
      { class: "turn", ontoggle: () => fill(body, particulars(route, components.schemas)) },
      heading,
      body,
    );
  };
  const group = ([tag, members]) => [
    h("h2", { class: "capital" }, tag.replace("_", " ")),
    h("div", { class: "card flush routes" }, members.map(entry)),
  ];
  const lead = [
    "Send ",
    h("code", null, "Authorization: Bearer TOKEN"),
    " with each request. Tools can read ",
    h("a", { href: "openapi.json" }, "openapi.json"),
    ".",
  ];
  return page("API", lead, Object.entries(Object.groupBy(routes, (route) => route.tags?.[0] ?? "other")).map(group));
}
