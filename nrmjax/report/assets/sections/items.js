// The list of items, with its filters. The public form has no items, and shows the counts of flags.

const ITEM_FILTERS = ["search", "benchmark", "flag", "flags"];
const NO_ITEM = { item: null, of: null };

// An id is unique within its benchmark, which the address names, as `of`, only where it must.
const itemsNamed = (id, benchmark) => range(ITEMS?.name.length ?? 0)
  .filter((i) => ITEMS.name[i] === id && (benchmark === undefined || benchmarkOf(i) === benchmark));
const itemAddress = (i) => ({ item: ITEMS.name[i], of: itemsNamed(ITEMS.name[i]).length > 1 && benchmarkOf(i) });

// A row of the file that `nrmjax audit` writes, which --corrections takes.
const itemRecord = (i) => ({
  item: ITEMS.name[i], benchmark: benchmarkOf(i),
  key: ITEMS.keyed[i] ? LETTERS[ITEMS.key[i]] : "", suggested_key: ITEMS.score[i] > 0 ? LETTERS[ITEMS.rival[i]] : "",
  miskey_score: ITEMS.score[i],
  flags: FINDINGS[i].map(({ name }) => name).join("; "), decision: "",
  reason: FINDINGS[i].map(({ reason }) => reason).join(" "),
  n_llms: ITEMS.n_llms[i], accuracy: ITEMS.accuracy[i],
  question: ITEMS.question[i], options: ITEMS.options[i]?.map((text, k) => `${LETTERS[k]}. ${text}`).join("\n"),
});

const FLAG_MEANINGS = {
  "two defensible answers": "Another option has the key's text, or strong LLMs split between it and the key.",
  duplicate: "Another item seems to ask the same question.",
  misfit: "LLMs of some ability answer it unlike those just above and below them.",
  "no discrimination": "Strong LLMs do no better on it than weak ones.",
  "dead distractors": "Some wrong option is hardly ever chosen.",
};
const explainFlags = (names) => fill(byId("item-tags"), glosses(names, (name) => FLAG_MEANINGS[name]));
const chipText = (flag, count) => [`${flag} `, h("b", {}, whole(count))];

function setUpItems() {
  accept("item", "item", (id, values) => itemsNamed(id, values.get("of")).length > 0);
  fill(byId("items-caution"), DATA.weak_fleet);
  if (ITEMS) return setUpExplorer();
  byId("explorer").remove();
  fill(byId("items-help"), "This is the public form. It holds no item ids, questions, keys or option curves.");
  const raised = DATA.flags.filter(({ fault, count }) => fault && count);
  fill(byId("item-flags"), raised.map(({ name, count }) => h("span", { class: "chip" }, chipText(name, count))));
  explainFlags(raised.map(({ name }) => name));
}

function itemTable() {
  const keyText = (i) => LETTERS[ITEMS.key[i]] + (suggestionOf(i) < 0 ? "" : ` → ${LETTERS[suggestionOf(i)]}?`);
  const several = BENCHMARKS.name.length > 1;
  return new Table(byId("item-table"), {
    name: "items", section: "items", label: "Items", size: 12, printed: 50, sorted: DATA.n_keyed ? 0 : 1,
    records: itemRecord, detail: byId("item"), follows: [...ITEM_FILTERS, "item", "of"],
    pick: (i, run) => go("items", itemAddress(i), run),
    columns: [
      DATA.n_keyed > 0 && { title: "No.", kind: "faint", hint: "Flagged items come first", value: (i) => i, cell: (i) => whole(i + 1), rising: true },
      { title: "Item", kind: "text name", value: (i) => ITEMS.name[i], rising: true,
        cell: (i) => [h("button", {}, ITEMS.name[i]), h("div", {}, several && h("span", { class: "from" }, benchmarkOf(i)), flagTags(i))] },
      DATA.n_keyed > 0 && { title: "Key", value: (i) => (ITEMS.keyed[i] ? ITEMS.key[i] : NaN), rising: true,
        cell: (i) => (ITEMS.keyed[i] ? keyText(i) : "–") },
      DATA.n_keyed > 0 && { title: "Score", value: (i) => ITEMS.score[i], cell: (i) => signed(ITEMS.score[i]) },
      { title: "Right", hint: "The LLMs' accuracy on it", value: (i) => ITEMS.accuracy[i], rising: true,
        cell: (i) => percent(ITEMS.accuracy[i], 0) },
      { title: "LLMs", kind: "wide", hint: "How many answered", value: (i) => ITEMS.n_llms[i], cell: (i) => whole(ITEMS.n_llms[i]) },
    ],
  });
}

// Buttons that filter by a flag, and one that brings the lesser flags into view. `draw` counts rows.
function flagChips() {
  const raised = DATA.flags.filter(({ count }) => count > 0);
  const names = (flags) => [...new Set(flags.map(({ name }) => name))];
  const chips = new Map(names(raised).map((name) => [name, h("button", { class: "chip",
    onclick: () => go("items", { flag: state.get("flag") !== name && name, ...NO_ITEM }) })]));
  const more = h("button", { class: "more on-screen", hidden: raised.every(({ fault }) => fault) && "", onclick: () =>
    go("items", state.get("flags") === "all" ? { flags: null, flag: null } : { flags: "all" }) });
  fill(byId("item-flags"), [...chips.values()], more);
  accept("flag", "flag in view named", (name, values) =>
    raised.some((flag) => flag.name === name && (flag.fault || values.get("flags") === "all")));
  return (rows) => {
    const counts = new Map(names(raised.filter(inView)).map((name) => [name, 0]));
    for (const i of rows) for (const { name } of findingsOf(i)) counts.set(name, counts.get(name) + 1);
    chips.forEach((chip, name) => {
      fill(chip, chipText(name, counts.get(name)));
      Object.assign(chip, { hidden: !counts.has(name), ariaPressed: state.get("flag") === name });
    });
    explainFlags([...counts.keys()]);
    fill(more, state.get("flags") === "all" ? "Hide the lesser flags" : "Show lesser flags, at most weak signs of a fault");
  };
}

function setUpExplorer() {
  const count = ITEMS.name.length, table = itemTable(), drawChips = flagChips();
  fill(byId("items-help"), DATA.n_keyed
    ? ["Items with a ", dfn("flag"), " come first. A flag is a reason to read the item, and no proof of a fault: a hard question with a " +
      "tempting wrong option looks just like a wrong key. The rest follow by their ", dfn("score"), ", which is above 0 where a ", dfn("strong LLM"),
      ", one like the best that answered it, prefers another option to the key. At +2, it picks that option about seven times as often. "]
    : "Hardest first. These items are only scored, so they have no key to doubt. ",
    count < DATA.n_items && `These are the first ${whole(count)} of ${whole(DATA.n_items)} items. `,
    h("span", { class: "on-screen" }, "To correct the test, save the list, fill in its decision column, and give the file to nrmjax fit --corrections."));
  const menu = fill(byId("item-benchmark"), option("", "All benchmarks"), BENCHMARKS.name.map((name) => option(name)));
  menu.hidden = BENCHMARKS.name.length < 2;
  accept("benchmark", "benchmark", (name) => BENCHMARKS.name.includes(name));
  bind(byId("item-search"), "items", "search", () => NO_ITEM);
  bind(menu, "items", "benchmark", () => NO_ITEM);

  const search = searcher(ITEMS.name, (i) => [benchmarkOf(i), ITEMS.question[i] ?? "", ...(ITEMS.options[i] ?? [])]);
  const find = () => {
    const { rows, exact } = search(state.get("search") ?? ""), flag = state.get("flag");
    const within = rows.filter((i) => !state.has("benchmark") || benchmarkOf(i) === state.get("benchmark"));
    drawChips(within);
    return { rows: within.filter((i) => !flag || findingsOf(i).some(({ name }) => name === flag)), exact };
  };
  const filter = () => ITEM_FILTERS.filter((name) => state.has(name)).map((name) => `${name}: ${state.get(name)}`).join(", ");
  const choose = (rows) => (state.has("item") ? itemsNamed(state.get("item"), state.get("of")) : rows)[0];
  watch(table.names, () => {
    table.show(find, filter(), choose, state.has("item") || state.has("search"));
    drawItem(table.chosen);
  });
}
