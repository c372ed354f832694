// The leaderboard, with its search and its menu of families.

const llmRecord = (j) => ({
  model: LLMS.name[j],
  ...Object.fromEntries(["rank", "rank_low", "rank_high", "theta", "theta_low", "theta_high", "accuracy",
    "expected_accuracy", "n_items", "n_unparsed", "weight"].map((name) => [name, LLMS[name][j]])),
  family: LLMS.name[FAMILIES[familyOf(j)]?.[0] ?? j],
  flags: LLMS.flags[j].join("; "),
});

function setUpLeaderboard() {
  const { name, theta, theta_low: low, theta_high: high } = LLMS;
  const ruler = new Ruler([theta, low, high].flatMap((values) => Array.from(values)));
  fill(byId("leaderboard-help"), HAS_ERRORS
    ? ["Each bar is a ", dfn("95% interval"), ". On many more items of the same kind, an LLM's θ would very likely fall inside its bar, and its rank within the range under ",
      dfn("Could be"), ". Select an LLM to see its profile. Those that are too close to call against it are then marked ", dfn("tied"), "."]
    : "This fit gives θ no margin of error, so no difference in θ is known to be real. Select an LLM to see its profile.",
    RAGGED && [" ", dfn("Accuracy on all"), " is accuracy on the whole test, with predictions for the items that an LLM did not answer. " +
      "The sign ~ means that those are over a tenth of the items."],
    FAMILIES.length > 0 && [" LLMs of one ", dfn("family"), " make nearly the same mistakes, as versions of one model do."]);
  fill(byId("llm-tags"), glosses([...new Set(LLMS.flags.flat())], (flag) => DATA.meanings[flag] && `The LLM ${DATA.meanings[flag]}`, "warn"));

  const table = new Table(byId("llm-table"), {
    name: "leaderboard", section: "leaderboard", label: "Leaderboard", kind: "barred", size: N_LLMS <= 40 ? 40 : 25,
    records: llmRecord, detail: byId("profile"), follows: LLM_CHOICE,
    pick: (j, run) => go("leaderboard", selecting(j), run),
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
      { title: RAGGED ? "Accuracy on all" : "Accuracy", kind: "roomy", value: (j) => ACCURACY[j], cell: accuracyText },
    ],
  });

  const menu = fill(byId("llm-family"), option("", "All families"),
    FAMILIES.map((family, f) => option(String(f + 1), `Family ${f + 1}: ${name[family[0]]} and ${family.length - 1} more`)));
  menu.hidden = FAMILIES.length === 0;
  accept("llm", "LLM", (value) => name.includes(value));
  accept("family", "family", (value) => FAMILIES.some((_, f) => String(f + 1) === value));
  // While there is a filter its best result is selected, and that stays when the filter is cleared.
  const reselect = (wanted) => selecting(wanted.trim() ? undefined : chosenLlm());
  bind(byId("llm-search"), "leaderboard", "find", reselect);
  bind(menu, "leaderboard", "family", reselect);
  watch(table.names, () => table.show(findLlms, llmFilter(), chosenLlm, LLM_CHOICE.some((each) => state.has(each))));
}
