// Building elements. Text enters the page only as text nodes.

const byId = (id) => document.getElementById(id);
const absent = (value) => value === null || value === undefined || value === false;

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (!absent(child)) element.append(child);
  return element;
}

function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (!absent(value)) element.setAttribute(name, value);
  }
  return fill(element, children);
}

const h = (tag, attributes, ...children) => dress(document.createElement(tag), attributes, children);
const s = (tag, attributes, ...children) =>
  dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const terms = (entries) =>
  Object.entries(entries).map(([name, text]) => text && h("div", {}, h("dt", {}, name), h("dd", {}, text)));
const tag = (text, kind = "") => h("span", { class: `tag ${kind}` }, text);
const glosses = (names, meanings, kind) => names.filter((name) => meanings(name))
  .map((name) => h("div", {}, h("dt", {}, tag(name, kind)), h("dd", {}, meanings(name))));
const dfn = (term) => h("dfn", {}, term);
const option = (value, text = value) => h("option", { value }, text);
