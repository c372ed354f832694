// The leaderboard, with its search and its menu of families.

const llmRecord = (j) => ({
  model: LLMS.name[j],
  ...Object.fromEntries(["rank", "rank_low", "rank_high", "theta", "theta_low", "theta_high", "accuracy",
    "expected_accuracy", "n_items", "n_unparsed", "weight"].map((name) => [name, LLMS[name][j]])),
  family: LLMS.name[FAMILIES[familyOf(j)]?.[0] ?? j],
  flags: LLMS.flags[j].join("; "),
});

function setUpLeaderboard() {
  const { name, theta, theta_low: low, theta_high: high, n_items: count } = LLMS;
  const ruler = new Ruler([theta, low, high].flatMap((values) => Array.from(values)));
  const partial = (j) => count[j] < 0.9 * DATA.n_items, somePartial = range(N_LLMS).some(partial);
  fill(byId("leaderboard-help"), "θ is ability, estimated from the answers. ", HAS_ERRORS
    ? "Bars are 95% intervals over other items of the same kind. Select an LLM for its profile. Those then marked “≈ tied” " +
      "have a θ that a paired test at 95% cannot tell from its own, which does not show that they are equal."
    : "This fit gives no errors, so no difference in θ is known to be real. Select an LLM for its profile.",
    somePartial && " An accuracy marked * is on under 90% of the items.");

  const table = new Table(byId("llm-table"), {
    name: "leaderboard", section: "leaderboard", label: "Leaderboard", kind: "barred", size: N_LLMS <= 40 ? 40 : 25,
    records: llmRecord, detail: byId("profile"),
    pick: (j, run) => go("leaderboard", { llm: name[j] }, run),
    rowKind: (j) => standing(table.chosen ?? j, j),
    columns: [
      { title: "Rank", kind: "slim", value: (j) => LLMS.rank[j], rising: true },
      HAS_ERRORS && { title: "Could be", kind: "faint", hint: "Holds its true rank with 95% confidence",
        value: (j) => LLMS.rank_low[j], cell: rankRange, rising: true },
      { title: "LLM", kind: "text name", value: (j) => name[j], rising: true,
        cell: (j) => [h("button", {}, name[j]), h("span", { class: "tie" }, "≈ tied"), h("span", { class: "dispute" }, "⇅ disputed"),
          familyOf(j) >= 0 && tag(`family ${familyOf(j) + 1}`), LLMS.flags[j].map((flag) => tag(flag, "warn"))] },
      { title: HAS_ERRORS ? "θ, with its 95% interval" : "Ability", kind: "bar", axis: () => ruler.axis(),
        value: (j) => theta[j], cell: (j) => ruler.bar(theta[j], low[j], high[j]) },
      { title: "θ", value: (j) => theta[j], cell: (j) => signed(theta[j]) },
      { title: "Accuracy", kind: "roomy", value: (j) => LLMS.accuracy[j],
        cell: (j) => (partial(j) ? "*" : "") + percent(LLMS.accuracy[j]) },
    ],
  });

  const menu = fill(byId("llm-family"), option("", "All families"),
    FAMILIES.map((family, f) => option(String(f + 1), `Family ${f + 1}: ${name[family[0]]} and ${family.length - 1} more`)));
  menu.hidden = FAMILIES.length === 0;
  accept("llm", "LLM", (value) => name.includes(value));
  accept("family", "family", (value) => FAMILIES.some((_, f) => String(f + 1) === value));
  // A filter selects its best result, which stays selected when the filter is cleared.
  const selecting = (wanted, found) => ({ llm: name[(wanted ? bestOf(found) : undefined) ?? chosenLlm()] });
  bind(byId("llm-search"), "leaderboard", "find", (query) => selecting(query.trim(), findLlms(query)));
  bind(menu, "leaderboard", "family", (family) => selecting(family, findLlms(undefined, family)));
  watch([...LLM_CHOICE, table.orderName], () => {
    table.show(findLlms, llmFilter());
    table.select(chosenLlm(), state.has("llm"));
  });
}
