// Where the LLMs answered different items: which groups of them answered which blocks of items.

function setUpOverlap() {
  if (!RAGGED) return byId("overlap").remove();
  const { groups, n_items: sizes, share, benchmarks } = DATA.overlap, blocks = range(sizes.length);
  fill(byId("overlap-help"), DATA.link ?? "The LLMs did not all answer the same items. θ compares them through those that they share.",
    " An LLM may look better than it is if its missing answers are those that it would have got wrong.");
  if (groups.length === 1) return byId("overlap-picture").remove();

  const strip = (label, cells) => h("div", { class: "strip" }, h("span", {}, label), h("div", {}, cells));
  const cell = (x) => h("span", { style: x > 0 ? shading(true, 4 + 46 * x) : "background:var(--page)" },
    x === 0 ? "–" : x < 0.005 ? "<1%" : percent(x, 0));
  fill(byId("overlap-picture"),
    strip(h("b", {}, "Block, and its number of items"), blocks.map((b) => h("span", {}, h("b", {}, b + 1), whole(sizes[b])))),
    groups.map((members, g) => strip([h("b", {}, counted(members.length, "LLM")), listed(Array.from(members), 2, (j) => LLMS.name[j])],
      blocks.map((b) => cell(share[g * sizes.length + b])))),
    h("figcaption", {}, "A ", dfn("block"), " is a set of items that much the same LLMs answered. Each cell is the share of a block that a group of LLMs answered. " +
      "Two groups are linked where both have answers in one column. ",
    BENCHMARKS.name.length > 1 && blocks.map((b) => benchmarks[b].length > 0 && benchmarks[b].length < BENCHMARKS.name.length &&
      [`Block ${b + 1} has most of `, listed(Array.from(benchmarks[b]), 3, (k) => BENCHMARKS.name[k]), ". "])));
}
