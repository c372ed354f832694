// Results by benchmark: every LLM on each, and each one's own figures.

const MOST_SHADE = 40;

function gridColumn(place) {
  const title = BENCHMARKS.name[BENCHMARKS.shown[place]];
  return {
    title, hint: title, kind: BENCHMARKS.shown.length > 6 ? "turned" : null,
    value: (j) => (resultOn(j, place).partial ? NaN : resultOn(j, place).accuracy),
    cell: (j) => resultText(resultOn(j, place)),
    attributes: (j) => {
      const { count, accuracy, predicted, z, surprise, partial } = resultOn(j, place);
      const strength = Math.abs(z) < 2 ? 0 : Math.min(MOST_SHADE, 8 * Math.abs(z), 500 * Math.abs(accuracy - predicted));
      return {
        class: surprise ? "far" : partial || count < DATA.few_answers ? "faint" : null,
        style: shading(z > 0, strength),
        title: `${title}: ${percent(accuracy)} of ${counted(count, "item")}; θ predicts ${percent(predicted)}`,
      };
    },
  };
}

function drawLegend() {
  const entry = (sample, style, text) => h("span", {}, h("span", { class: "swatch", style }, sample), text);
  fill(byId("grid-legend"),
    entry("▼", shading(false, MOST_SHADE), "far below what its θ predicts"),
    entry("", shading(false, MOST_SHADE / 2), "below, perhaps by chance"),
    entry("", shading(true, MOST_SHADE / 2), "above, perhaps by chance"),
    entry("▲", shading(true, MOST_SHADE), "far above"),
    entry("( )", null, `under ${DATA.few_answers} answers`),
    RAGGED && entry("*", null, "on part of the benchmark only: do not compare it with other LLMs"),
    entry("–", null, "no answers"));
}

function setUpGrid() {
  const { name, shown } = BENCHMARKS, places = range(shown.length);
  const grid = new Table(byId("benchmark-grid"), {
    name: "results", section: "benchmarks", label: "Accuracy by LLM and benchmark", kind: "grid", follows: LLM_FILTERS,
    size: N_LLMS <= 20 ? 20 : 15, printed: 200, across: shown.length > 6 ? 15 : 6,
    columns: [
      { title: "LLM, by rank", kind: "text name", value: (j) => j, cell: (j) => LLMS.name[j], rising: true },
      ...places.map(gridColumn)],
    records: (j) => places.map((place) => resultOn(j, place)).map((r) => ({
      model: LLMS.name[j], benchmark: r.benchmark, n_items: r.count, accuracy: r.accuracy,
      predicted_accuracy: r.predicted, z: r.z, surprise: ["worse", "", "better"][r.surprise + 1] })),
  });
  drawLegend();
  watch(grid.names, () => {
    grid.show(findLlms, llmFilter());
    fill(byId("benchmarks-help"), "Each number is an LLM's accuracy on a benchmark, in per cent. Its colour says whether that is a surprise for an LLM of its θ. ",
      shown.length < name.length && `The grid and the profiles hold the ${shown.length} largest of ${whole(name.length)} benchmarks. `,
      llmFilter() && [`As on the leaderboard, only LLMs ${llmFilter()} are listed. `,
        link("benchmarks", { find: null, family: null }, "Show all")]);
  });
}

function setUpBenchmarks() {
  const { name, n_items: size, accuracy, reliability, keyed, suspect, saturated } = BENCHMARKS;
  const share = (counts, of) => ({ value: (b) => counts[b] / of[b], cell: (b) => percent(counts[b] / of[b]) });
  byId("grid-panel").hidden = name.length < 2;
  if (name.length > 1) setUpGrid();
  fill(byId("benchmark-terms"),
    DATA.n_keyed > 0 && ["An item's ", dfn("key"), " is the option that is marked as right, and is ", dfn("suspect"), " if strong LLMs prefer another. "],
    "An item is ", dfn("saturated"), " if nearly every LLM gets it right. Reliability runs from 0 to 1, and is that of accuracy on the benchmark alone.",
    RAGGED && " Each benchmark's figures are from the LLMs that answered it, which may be stronger or weaker than the rest.");
  const table = new Table(byId("benchmark-table"), {
    name: "benchmarks", section: "benchmarks", label: "Benchmarks", size: name.length <= 15 ? 15 : 10,
    sorted: DATA.n_keyed ? 3 : 0,
    columns: [
      { title: "Benchmark", kind: "text name", value: (b) => name[b], rising: true,
        cell: (b) => (ITEMS ? link("items", { benchmark: name[b], ...NO_ITEM, search: null, flag: null }, name[b]) : name[b]) },
      { title: "Items", value: (b) => size[b], cell: (b) => whole(size[b]) },
      { title: "Mean accuracy", value: (b) => accuracy[b], cell: (b) => percent(accuracy[b]) },
      DATA.n_keyed > 0 && { title: "Suspect keys", ...share(suspect, keyed) },
      { title: "Saturated", kind: "wide", ...share(saturated, size) },
      { title: "Reliability", value: (b) => reliability[b],
        cell: (b) => belowOne(reliability[b]) },
    ],
    records: (b) => ({ benchmark: name[b], n_items: size[b], accuracy: accuracy[b],
      n_suspect_keys: keyed[b] ? suspect[b] : null, n_saturated: saturated[b], reliability: reliability[b] }),
  });
  watch(table.names, () => table.show(() => ({ rows: range(name.length) })));
}
