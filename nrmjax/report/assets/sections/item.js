// One item: its text, its curves, and what they say.

const SUSPECT = DATA.flags[0].name;
const FIRST_OPTION = [0], FINDINGS = ITEMS?.name.map(() => []);
ITEMS?.n_options.forEach((n, i) => FIRST_OPTION.push(FIRST_OPTION[i] + n));
ITEMS?.findings.forEach(({ items, reason, reasons }, f) => items.forEach((i, k) => {
  const { name, fault } = DATA.flags[f];
  if (!FINDINGS[i].some((found) => found.name === name)) FINDINGS[i].push({ name, fault, reason: reasons[reason[k]] });
}));

const inView = ({ fault }) => fault || state.get("flags") === "all";
const findingsOf = (i) => FINDINGS[i].filter(inView);
const flagTags = (i) => findingsOf(i).map(({ name, fault }) => tag(name, fault ? "warn" : ""));
const benchmarkOf = (i) => BENCHMARKS.name[ITEMS.benchmark[i]];
const isSuspect = (i) => FINDINGS[i][0]?.name === SUSPECT;
// Another key is suggested only where the key is suspect.
const suggestionOf = (i) => (isSuspect(i) ? ITEMS.rival[i] : -1);

function optionsOf(i) {
  const groups = ITEMS.group_theta.length, rival = ITEMS.rival[i];
  const kindOf = (k) => (k === rival && ITEMS.score[i] > 0 ? "warm" : "grey");
  return range(ITEMS.n_options[i]).map((k) => {
    const at = FIRST_OPTION[i] + k, shares = ITEMS.observed.subarray(at * groups, (at + 1) * groups);
    return { slope: ITEMS.slopes[at], intercept: ITEMS.intercepts[at], label: ITEMS.keyed[i] ? LETTERS[k] : "right",
      kind: k === ITEMS.key[i] ? "blue" : rival >= 0 && kindOf(k),
      observed: Array.from(shares, (share) => (share === 255 ? NaN : share / 250)) };
  });
}

// What the chart shows at the dotted line, for an item whose key is not suspect.
function strongAnswer(i, options) {
  const p = chances(options, ITEMS.strong[i]).map((x) => percent(x, 0)), key = ITEMS.key[i], rival = ITEMS.rival[i];
  if (rival < 0) return `A strong LLM scores ${p[key]}.`;
  if (ITEMS.score[i] <= 0) return `A strong LLM picks the key, ${LETTERS[key]}, ${p[key]} of the time.`;
  return `A strong LLM picks ${LETTERS[rival]} ${p[rival]} of the time, and the key, ${LETTERS[key]}, ${p[key]}. ` +
    `${ITEMS.n_llms[i] < DATA.few_to_doubt ? "Too few LLMs answered" : "Many sound but hard items look like this"}, so the key is not flagged.`;
}

// How many LLMs chose the key, and each other option that any did, the commonest first.
function tallyText(i) {
  const count = (k) => ITEMS.chosen[FIRST_OPTION[i] + k], key = ITEMS.key[i];
  const options = sortedBy(range(ITEMS.n_options[i]).filter((k) => k === key || count(k)), count, false);
  const chose = (k) => `${count(k) ? whole(count(k)) : "none"} chose ${k === key ? "the key, " : ""}${LETTERS[k]}`;
  return `Of the ${counted(ITEMS.n_llms[i], "LLM")} that answered, ${options.map(chose).join("; ")}.`;
}

function drawItem(i) {
  if (i === undefined) {
    fill(byId("item"), h("p", { class: "small" }, "No item is selected."));
    return;
  }
  const key = ITEMS.key[i], count = ITEMS.n_llms[i], options = optionsOf(i), plot = h("div", {});
  const role = (k) => (k === key ? "key" : k === suggestionOf(i) ? "suggested" : null);
  const drawn = (kind) => options.some((o) => o.kind === kind);
  fill(byId("item"),
    h("h3", {}, ITEMS.name[i]),
    h("p", { class: "small" }, `${benchmarkOf(i)}. `, ITEMS.keyed[i] ? `Key ${LETTERS[key]}.` : ["Scored, without options",
      count > 0 && `; ${counted(count, "LLM")} answered, with accuracy ${percent(ITEMS.accuracy[i], 0)}`, "."]),
    flagTags(i),
    count > 0 && ITEMS.keyed[i] > 0 && h("p", { class: "tally" }, tallyText(i)),
    h("p", { class: "reading" }, count > 0 && !isSuspect(i) && `${strongAnswer(i, options)} `,
      findingsOf(i).map(({ reason }) => reason).join(" ")),
    Boolean(ITEMS.question[i]) && h("div", { class: "question", tabindex: 0, dir: "auto" }, ITEMS.question[i]),
    h("ol", { class: "options" }, (ITEMS.options[i] ?? []).map((text, k) =>
      h("li", { class: role(k) }, h("b", {}, `${LETTERS[k]}. `), text, role(k) && h("b", {}, ` (${role(k)})`)))),
    count > 0 && [plot, h("p", { class: "small" }, "Each line is the chance of an answer as ability rises, fitted to this item alone",
      ITEMS.rival[i] >= 0 && " and without its key", `. The marks are what ${ITEMS.group_theta.length} groups of LLMs did`,
      ITEMS.rival[i] >= 0 && ": ● the key", drawn("warm") && ", ◆ its rival", drawn("grey") && ", small letters the rest", ".")]);
  if (count > 0) drawCurves(plot, options, ITEMS.strong[i]);
}

function chances(options, theta) {
  const logits = options.map((o) => o.slope * theta + o.intercept), top = Math.max(...logits);
  const weights = logits.map((u) => Math.exp(u - top)), sum = weights.reduce((a, b) => a + b);
  return weights.map((w) => w / sum);
}

// `options` have `slope`, `intercept`, `label`, `observed` (a share or NaN for each group of LLMs)
// and `kind`, without which an option is not drawn.
function drawCurves(host, options, strong) {
  const xs = [DATA.bank.theta[0], DATA.bank.theta.at(-1)];
  const grid = range(49).map((g) => xs[0] + (g / 48) * (xs[1] - xs[0]));
  const probs = grid.map((t) => chances(options, t));
  const frame = { label: "The chance of each option against ability", height: 250, xs, ys: [0, 1],
    xTitle: "ability θ", yTitle: "chance", yText: tickPercent };
  const layers = range(options.length).filter((k) => options[k].kind)
    .sort((a, b) => (options[b].kind === "grey") - (options[a].kind === "grey"));
  chart(host, frame, ({ x, y, path, left, top, bottom }) => [strongLine(x(strong), left, top, bottom), layers.map((k) => {
    const { kind, observed, label } = options[k], plain = kind === "grey";
    const peak = range(grid.length).reduce((a, b) => (probs[b][k] > probs[a][k] ? b : a));
    const point = (share, g) => {
      const [cx, cy] = [x(ITEMS.group_theta[g]), y(share)];
      if (Number.isNaN(share) || (plain && share < 0.03)) return null;
      if (plain) return s("text", { class: "mark", x: cx, y: cy + 4, "text-anchor": "middle" }, label.toLowerCase());
      return kind === "blue" ? s("circle", { class: "mark", cx, cy, r: 4 })
        : s("path", { class: "mark", d: `M${cx},${cy - 5.5}l5.5,5.5l-5.5,5.5l-5.5,-5.5z` });
    };
    return s("g", { class: kind },
      s("path", { class: `line ${kind} ${plain ? "" : "heavy"}`, d: path(grid.map((t, g) => [t, probs[g][k]])) }),
      observed.map(point),
      (!plain || probs[peak][k] > 0.06) && s("text", { class: "mark", x: x(grid[peak]) + (peak === 0 ? 3 : peak === 48 ? 4 : -4),
        y: y(probs[peak][k]) + (peak === 48 ? 4 : -6) }, label));
  })]);
}

const strongLine = (x, left, top, bottom) => [
  s("path", { class: "grey line dotted", d: `M${x},${top - 8}V${bottom}` }),
  s("text", { x: Math.max(x + 4, left + 80), y: top - 12, "text-anchor": "end" }, "a strong LLM"),
];
