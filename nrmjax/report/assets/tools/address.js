// The page's state, which lives in the address: #section?name=value&…
//
// Controls only call `go`. Views read `state`, and are drawn again when a name that they watch
// changes, so a link, a reload and Back all take the same path as a click.

const state = new Map();
const views = [], validators = new Map(), dependants = new Map();
let section = "", printing = false, lastRun = null;

const isNarrow = () => !printing && matchMedia("(max-width: 900px)").matches;
const watch = (names, draw) => views.push({ names, draw, drawn: null });

// A link may come from another report, so a value that this one lacks is dropped, with a notice.
const accept = (name, noun, known) => validators.set(name, { noun, known });

function refresh(everything = false) {
  for (const view of views) {
    const now = JSON.stringify(view.names.map((name) => state.get(name)));
    if (everything || now !== view.drawn) view.draw();
    view.drawn = now;
  }
}

// A value that is null or empty takes its name out of the address.
// So does a change in anything that the name depends on.
function changed(changes) {
  const kept = [...state].filter(([name]) => !dependants.get(name)?.some((cause) => cause in changes));
  const values = new Map([...kept, ...Object.entries(changes)]);
  return new Map([...values].filter(([, value]) => !absent(value) && value !== ""));
}

const addressOf = (place, values) => `#${place}${values.size ? "?" : ""}${new URLSearchParams(values)}`;

function adopt(place, values, notice = "") {
  section = place;
  state.clear();
  values.forEach((value, name) => state.set(name, value));
  fill(byId("notice"), notice);
  refresh();
}

// A run of changes that give the same `run`, such as keystrokes, is one step of the history.
function go(place, changes = {}, run = null) {
  const values = changed(changes), address = addressOf(place, values);
  const replace = (run !== null && run === lastRun) || address === location.hash;
  lastRun = run;
  adopt(place, values);
  history[replace ? "replaceState" : "pushState"]("visited", "", address);
}

function showSection() {
  const element = [...document.querySelectorAll("section")].find(({ id }) => id === section);
  element?.scrollIntoView();
  if (state.size) element?.querySelector("tr.chosen")?.scrollIntoView({ block: "nearest" });
  element?.focus({ preventScroll: true });
}

// Make an anchor lead to a section, with some changes of state.
function leadTo(anchor, place, changes = {}) {
  anchor.href = addressOf(place, changed(changes));
  anchor.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(place, changes);
    showSection();
  });
  return anchor;
}

const link = (place, changes, ...content) => leadTo(h("a", {}, content), place, changes);

// A menu changes with every arrow key, and a box with every letter. All that is done in one visit to
// either is one step of the history.
function onChange(control, place, changes) {
  control.addEventListener(control.tagName === "INPUT" ? "input" : "change", () => go(place, changes(), control));
  control.addEventListener("blur", () => (lastRun = null));
}

// Tie a text box or a menu to one name. `also` gives further changes that go with a new value.
function bind(control, place, name, also) {
  onChange(control, place, () => ({ ...also(control.value), [name]: control.value }));
  watch([name], () => {
    const value = state.get(name) ?? "";
    if (control.value !== value) control.value = value;
  });
}

function followAddress() {
  const [, place, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const values = new Map(new URLSearchParams(query)), lacking = [];
  for (const [name, { noun, known }] of validators) {
    if (!values.has(name) || known(values.get(name), values)) continue;
    lacking.push(`This report has no ${noun} “${values.get(name)}”.`);
    values.delete(name);
  }
  lastRun = null;
  adopt(place, values, lacking.join(" "));
  if (history.state || !location.hash) return; // the browser knows where the reader was
  showSection();
  history.replaceState("visited", "");
}
