// Two LLMs side by side. The figures are those of `nrmjax compare`, and so are the rows' fields.

const VERDICTS = ["B ahead", "not shown", "A ahead"];
const isClear = (row) => row.verdict !== "not shown";

// Until one is named, the pair is the selected LLM and its neighbour on the leaderboard.
function chosenPair() {
  const [a, b] = ["a", "b"].map((side) => LLMS.name.indexOf(state.get(side))), first = a < 0 ? chosenLlm() ?? 0 : a;
  return [first, b < 0 ? neighbourOf(first) : b];
}

function differenceRow(benchmark, measure, a, b, se, n, verdict, kind) {
  const limit = measure === "theta" ? Infinity : 1, difference = a - b;
  const [low, high] = [-1, 1].map((side) => Math.min(Math.max(difference + side * PAIRS.z * se, -limit), limit));
  return { benchmark, measure, a, b, difference, se, low, high, n_items: n, verdict, kind };
}

function pairRows(a, b) {
  const at = pairPlace(a, b), disputed = standing(a, b) === "disputed";
  const [accuracy, ...parts] = PAIRS.parts.map((part) => {
    const n = part.n[at], [mine, theirs] = a > b ? [part.a, part.b] : [part.b, part.a];
    const verdict = disputed && part.kind === "overall" ? "disputed" : VERDICTS[a > b ? part.ahead[at] : 2 - part.ahead[at]];
    return n > 0 ? differenceRow(part.name, "accuracy", mine[at] / n, theirs[at] / n, part.se[at], n, verdict, part.kind) : null;
  });
  const verdict = disputed ? "disputed" : VERDICTS[!HAS_ERRORS || standing(a, b) ? 1 : a < b ? 2 : 0];
  return {
    theta: differenceRow(PAIRS.parts[0].name, "theta", LLMS.theta[a], LLMS.theta[b],
      PAIRS.theta_se?.[at] ?? NaN, PAIRS.parts[0].n[at], verdict, "overall"),
    accuracy,
    parts: sortedBy(parts.filter(Boolean), (row) => row.difference, true),
  };
}

function pairVerdict(a, b, { theta, accuracy }) {
  const winner = (row) => ({ "A ahead": LLMS.name[a], "B ahead": LLMS.name[b] })[row?.verdict];
  const lead = (row, measure) => h("b", {}, `${winner(row)} is clearly ahead in ${measure}.`);
  if (theta.verdict === "disputed") {
    return [h("b", {}, "Neither is called ahead: θ and accuracy disagree, and each is clear. "),
      "Accuracy counts right answers to the items that both answered. θ also counts the items that only one of them answered",
      DATA.tethered ? "." : ", and the pattern of its answers."];
  }
  if (winner(theta) && winner(accuracy)) return lead(theta, "θ and in accuracy");
  if (winner(theta)) return [lead(theta, "θ"), accuracy && " In accuracy, it is too close to call."];
  if (winner(accuracy)) return [lead(accuracy, "accuracy"), HAS_ERRORS ? " In θ, it is too close to call." : " This fit gives θ no margin of error."];
  const tested = [HAS_ERRORS && "θ", accuracy && "accuracy"].filter(Boolean).join(" and in ");
  if (!tested) return h("b", {}, "Nothing could be tested.");
  return [h("b", {}, `It is too close to call in ${tested}.`),
    accuracy && ` In accuracy, A minus B could be anything from ${between(accuracy.low, accuracy.high, points)} points.`];
}

// The benchmarks that each LLM wins, by the widest gap first.
function partVerdicts(a, b, parts) {
  const wins = [[a, "A ahead"], [b, "B ahead"]].map(([j, verdict]) => {
    const won = sortedBy(parts.filter((r) => r.verdict === verdict), (r) => Math.abs(r.difference), false);
    return won.length > 0 && [` ${LLMS.name[j]} is clearly better on `,
      won.length > 2 && won.length === parts.length ? `all ${parts.length} below` : listed(won, 5, (r) => `“${r.benchmark}”`), "."];
  });
  return parts.length > 0 && (wins.some(Boolean) ? wins : " On no benchmark alone is either clearly better.");
}

const POINTS = { format: points, text: (x) => tickText(+(100 * x).toFixed(3)) };

function measureFigure(title, row, show, scale = {}) {
  const reach = Math.max(...[row.low, row.difference, row.high].filter(Number.isFinite).map(Math.abs));
  const ruler = new Ruler([-reach, reach], scale), { format } = ruler;
  return h("figure", { class: "measure" },
    h("h4", {}, title),
    h("p", {}, h("b", {}, format(row.difference)), !unknown(row.low) && ` (${between(row.low, row.high, format)})`,
      h("span", { class: "small" }, ` A ${show(row.a)}, B ${show(row.b)}`)),
    ruler.bar(row.difference, row.low, row.high), ruler.axis());
}

function setUpPair() {
  let found, ruler;
  const table = new Table(byId("pair-table"), {
    name: "compare", section: "compare", label: "Accuracy of A minus B, by benchmark", kind: "barred", size: 15, sorted: 7,
    follows: ["a", "b", ...LLM_CHOICE],
    columns: [
      { title: "Benchmark", kind: "text name", value: (r) => r.benchmark, rising: true },
      { title: "Items", kind: "slim", value: (r) => r.n_items, cell: (r) => whole(r.n_items) },
      ...["a", "b"].map((side) => ({ title: side.toUpperCase(), value: (r) => r[side], cell: (r) => percent(r[side]) })),
      { title: "A − B", value: (r) => r.difference, cell: (r) => points(r.difference), rising: true },
      { title: "95% interval", kind: "faint interval", value: (r) => r.low, cell: (r) => between(r.low, r.high, points) },
      { title: "A − B, in points", kind: "bar", axis: () => ruler.axis(), value: (r) => r.difference,
        cell: (r) => ruler.bar(r.difference, r.low, r.high) },
      { title: "Verdict", kind: "verdict", value: (r) => (isClear(r) ? 2 : 0) + Math.abs(r.difference),
        cell: (r) => (isClear(r) ? h("b", {}, r.verdict) : h("span", {}, "too close to call")) },
    ],
  });
  const menus = ["a", "b"].map((side) => fill(byId(`pair-${side}`), LLMS.name.map((name, j) => option(name, `${name} (rank ${LLMS.rank[j]})`))));
  const pair = ([a, b]) => ({ a, b }), names = () => menus.map((menu) => menu.value);
  for (const menu of menus) onChange(menu, "compare", () => pair(names()));
  for (const side of ["a", "b"]) accept(side, "LLM", (value) => LLMS.name.includes(value));
  byId("pair-swap").addEventListener("click", () => go("compare", pair(names().reverse())));
  byId("pair-save").addEventListener("click", () => saveCsv(["compare", ...names()], [found.theta, found.accuracy, ...table.rows]
    .filter(Boolean).map((row) => ({ model_a: names()[0], model_b: names()[1], ...row }))));

  watch(table.names, () => {
    const [a, b] = chosenPair(), last = Math.max(a, b), both = `A is ${LLMS.name[a]}; B is ${LLMS.name[b]}`;
    [menus[0].value, menus[1].value] = [LLMS.name[a], LLMS.name[b]];
    byId("pair-result").hidden = byId("pair-save").hidden = a === b || last === N_LLMS;
    if (byId("pair-result").hidden) {
      fill(byId("pair-verdict"), "Choose two different LLMs.");
      return;
    }
    found = pairRows(a, b);
    const { theta, accuracy, parts } = found, held = last < PAIRS.llms ? PAIRS.llms_by_part : PAIRS.llms;
    fill(byId("pair-verdict"), h("span", { class: "on-paper" }, `${both}. `), pairVerdict(a, b, found), partVerdicts(a, b, parts));
    fill(byId("pair-measures"), measureFigure(HAS_ERRORS ? "θ: A minus B, with its 95% interval" : "θ: A minus B", theta, signed),
      accuracy && measureFigure(`Accuracy: A minus B, in points, on the ${counted(accuracy.n_items, "item")} that both answered`, accuracy, percent, POINTS));
    ruler = new Ruler(parts.flatMap((r) => [r.low, r.high]), POINTS);
    table.show(() => ({ rows: parts }), both);
    byId("pair-table").hidden = parts.length === 0;
    fill(byId("pair-note"),
      parts.length > 0 && "Among many rows, some would differ by luck alone. The verdicts allow for that and the intervals do not, so a bar may miss 0 and still be too close to call. ",
      last >= held && `To stay small, this page holds ${last < PAIRS.llms ? "differences by benchmark" : "paired figures"} for the best ${whole(held)} LLMs only. ` +
        "The command nrmjax compare gives them for any two.",
      last < held && !accuracy && "These two answered no item in common.");
  });
}
