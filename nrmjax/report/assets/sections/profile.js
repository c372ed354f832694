// The profile of the selected LLM.

const LLM_FILTERS = ["find", "family"], LLM_CHOICE = ["llm", ...LLM_FILTERS];
const searchLlms = searcher(LLMS.name);

function findLlms(query = state.get("find") ?? "", family = state.get("family")) {
  const { rows, exact } = searchLlms(query), within = (j) => !family || familyOf(j) + 1 === Number(family);
  return { rows: rows.filter(within), exact: exact.filter(within) };
}

const llmFilter = () => [state.has("find") && `matching “${state.get("find")}”`,
  state.has("family") && `in family ${state.get("family")}`].filter(Boolean).join(", ");
const bestOf = ({ rows, exact }) => exact[0] ?? rows[0];
// Undefined if a search finds none.
const chosenLlm = () => (state.has("llm") ? LLMS.name.indexOf(state.get("llm")) : bestOf(findLlms()));
// A newly selected LLM also takes the place of the pair that was being compared.
const selecting = (j) => ({ llm: LLMS.name[j], a: null, b: null });
const neighbourOf = (j) => (j === 0 ? 1 : j - 1);
const rankRange = (j) => [...new Set([LLMS.rank_low[j], LLMS.rank_high[j]])].map(whole).join("–");
const accuracyText = (j) =>
  (LLMS.n_items[j] > 0 && LLMS.n_items[j] < MOST * DATA.n_answered ? `~${percent(ACCURACY[j], 0)}` : percent(ACCURACY[j]));

const TOPICS = {
  Letters: "Answers that pile up on a few letters",
  Sharpness: "Sharpness: how firmly it picks one option",
  "Position bias": "Position bias: a liking for some letters",
  Fallback: "Fallback: answering from habit",
  "Person fit": "Person fit: does it miss easy items?",
};

function setUpProfile() {
  const results = h("div", {}), abilities = DATA.abilities && abilityChart();
  const table = new Table(results, {
    name: "profile", section: "leaderboard", label: "Its benchmarks", size: 6, sorted: 2, kind: "compact", follows: LLM_CHOICE,
    columns: [
      { title: "Benchmark", kind: "text", value: (r) => r.benchmark, rising: true },
      { title: "Items", value: (r) => r.count, cell: (r) => whole(r.count) },
      { title: "Right, %", value: (r) => r.accuracy, cell: resultText },
      { title: "θ predicts", value: (r) => r.predicted, cell: (r) => whole(100 * r.predicted) },
    ],
    records: (r) => ({ model: LLMS.name[chosenLlm()], benchmark: r.benchmark, n_items: r.count,
      accuracy: r.accuracy, predicted_accuracy: r.predicted, z: r.z }),
  });
  watch(table.names, () => {
    const j = chosenLlm(), rows = range(BENCHMARKS.shown.length).map((place) => resultOn(j, place));
    table.show(() => ({ rows: rows.filter((r) => r.count > 0) }), LLMS.name[j]);
  });
  watch(LLM_CHOICE, () => drawProfile(chosenLlm(), results, abilities));
}

function drawProfile(j, results, abilities) {
  if (j === undefined) {
    fill(byId("profile"), h("p", { class: "small" }, "No LLM matches, so none is selected."));
    return;
  }
  const { name, theta, n_items: count } = LLMS, { Benchmarks: surprises, Relatives: relatives, ...habits } = LLMS.words[j];
  const against = (k, text = name[k]) => link("compare", { a: name[j], b: name[k] }, text);
  const [tied, disputed] = ["tied", "disputed"].map((kind) =>
    standingWith(j, kind).sort((a, b) => Math.abs(theta[a] - theta[j]) - Math.abs(theta[b] - theta[j])));
  const family = familyOf(j), bars = h("div", {}), width = LLMS.bias.length / N_LLMS;
  if (LLMS.leans[j]) habits["Position bias"] = [habits["Position bias"], bars];
  fill(byId("profile"),
    h("h3", {}, name[j]),
    h("p", { class: "small" }, `Rank ${LLMS.rank[j]} of ${whole(N_LLMS)}. θ ${signed(theta[j])}`,
      HAS_ERRORS && ` (${between(LLMS.theta_low[j], LLMS.theta_high[j])})`,
      count[j] > 0 && [`. Its accuracy is ${percent(LLMS.accuracy[j])} on the ${counted(count[j], "item")} that it answered`,
        count[j] < DATA.n_answered && `, and would be ${accuracyText(j)} on all`], ". ",
      LLMS.n_unparsed[j] > 0 && `No answer could be read from ${whole(LLMS.n_unparsed[j])} of its replies. `,
      N_LLMS > 1 && h("span", { class: "on-screen" }, against(neighbourOf(j), "Compare it with another"), ".")),
    LLMS.flags[j].map((flag) => h("p", { class: "reading" }, tag(flag, "warn"), DATA.meanings[flag] && `It ${DATA.meanings[flag]}`)),
    h("dl", {}, terms({
      "Tied in θ": HAS_ERRORS && (tied.length
        ? ["It is too close to call against ", listed(tied, 4, against), "."]
        : "With none: its θ is clearly apart from that of each other LLM."),
      Disputed: disputed.length > 0 &&
        ["θ and accuracy disagree about it and ", listed(disputed, 4, against), ", so neither is called ahead."],
      Benchmarks: surprises && [surprises, results,
        range(BENCHMARKS.shown.length).some((place) => resultOn(j, place).partial) && h("p", { class: "small" }, "* It answered only part of this benchmark.")],
      "Ability by group, with 95% intervals; the dotted line is θ": abilities?.(j),
      "Relatives: LLMs that make the same mistakes": (relatives || family >= 0) && [relatives, family >= 0 && [" It is in ",
        link("leaderboard", { family: String(family + 1), find: null, llm: name[j] }, `family ${family + 1}`),
        `, which has ${FAMILIES[family].length} members.`]],
      ...Object.fromEntries(Object.entries(habits).map(([topic, text]) => [TOPICS[topic] ?? topic, text])),
    })));
  if (bars.isConnected) drawBias(bars, Array.from(LLMS.bias.subarray(j * width, (j + 1) * width)));
}

// Every LLM's abilities are drawn on the same scale.
function abilityChart() {
  const { groups, ability, ability_low: low, ability_high: high } = DATA.abilities;
  const ruler = new Ruler([...extent(low), ...extent(high), ...extent(LLMS.theta)]);
  return (j) => {
    const cells = range(groups.length).map((g) => j * groups.length + g).sort((a, b) => ability[b] - ability[a]);
    return h("table", { class: "groups compact" },
      h("thead", {}, h("tr", {}, h("td", {}), h("th", { class: "bar" }, ruler.axis()), h("td", {}))),
      h("tbody", {}, cells.map((c) => h("tr", {},
        h("td", { class: "text" }, groups[c % groups.length]),
        h("td", { class: "bar" }, ruler.bar(ability[c], low[c], high[c], LLMS.theta[j])),
        h("td", {}, signed(ability[c]))))));
  };
}

// Bars of log-odds by position, read as factors.
function drawBias(host, bias) {
  const width = widthOf(host), step = width / bias.length, middle = 36;
  const scale = 22 / Math.max(0.7, ...bias.filter(Number.isFinite).map(Math.abs));
  fill(host, s("svg", { viewBox: `0 0 ${width} 72`, role: "img", "aria-label": "Odds factor by position" },
    s("line", { class: "rule", x1: 0, x2: width, y1: middle, y2: middle }),
    bias.map((value, k) => {
      if (!Number.isFinite(value)) return null;
      const x = (k + 0.5) * step, size = Math.abs(value) * scale, up = value > 0, half = Math.min(14, step / 3);
      return [
        s("rect", { class: `mark ${up ? "blue" : "warm"}`, x: x - half, width: 2 * half,
          y: up ? middle - size : middle, height: size }),
        s("text", { x, y: middle + (up ? 13 : -4), "text-anchor": "middle", "font-weight": 700 }, LETTERS[k]),
        step > 30 && s("text", { x, y: up ? middle - size - 3 : middle + size + 12, "text-anchor": "middle" },
          `×${Math.exp(value).toFixed(1)}`)];
    })));
}
