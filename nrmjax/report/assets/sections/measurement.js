// How well the items measure: the findings, θ against accuracy, and test information.

const QUESTIONS = {
  Reliability: "Reliability: would other items give the same results?",
  Range: "Range: which abilities do the items measure well?",
  Dimensions: "Dimensions: is one score enough to describe an LLM?",
};

function setUpMeasurement() {
  fill(byId("findings"), terms({
    ...Object.fromEntries(Object.entries(QUESTIONS).map(([topic, question]) => [question, DATA.bank.findings[topic]])),
    "Does an ability for each group of items predict better?": DATA.abilities?.verdict }));
  fill(byId("scatter-help"), "Each point is an LLM. ", !DATA.tethered
    ? "This θ follows the whole pattern of answers, so LLMs of equal accuracy can differ."
    : "θ follows accuracy closely, but spreads out the LLMs near either end, where a point of accuracy means more.");
  fill(byId("information-help"), dfn("Information"), " says how precisely the items measure an LLM of each ability: " +
    "four times as much halves the error in θ. The ticks are the LLMs.",
    RAGGED && " It supposes that an LLM answers every item.", DATA.refitted && " It is from option curves refitted at this model's abilities.");
  watch(LLM_CHOICE, () => drawScatter(chosenLlm()));
  watch([], drawInformation);
}

function drawScatter(chosen) {
  const { name, theta, theta_low: low, theta_high: high } = LLMS, accuracy = ACCURACY;
  const known = range(name.length).filter((j) => !Number.isNaN(accuracy[j])), many = known.length > 300;
  const frame = { label: "θ against accuracy, one point per LLM", height: 300, xTitle: RAGGED ? "accuracy on all items" : "accuracy",
    yTitle: "ability θ", xText: tickPercent, xs: extent(accuracy, 0.06),
    ys: extent(known.flatMap((j) => [theta[j], low[j], high[j]]), 0.05) };
  chart(byId("scatter"), frame, ({ x, y, path, left, right }) => {
    const [cx, cy] = [x(accuracy[chosen]), y(theta[chosen])], onRight = cx > (left + right) / 2;
    const room = Math.floor((onRight ? cx - left : right - cx) / 7);
    const text = name[chosen]?.length > room ? `${name[chosen].slice(0, room - 1)}…` : name[chosen];
    return [
      many ? s("path", { class: "blue cloud", d: known.map((j) => `${path([[accuracy[j], theta[j]]])}h0`).join("") })
      : known.map((j) => s("g", { class: "blue llm", onclick: () => go("measurement", selecting(j)) },
        s("title", {}, `${name[j]}: θ ${signed(theta[j])}, accuracy ${percent(accuracy[j])}`),
        !Number.isNaN(low[j]) &&
          s("path", { class: "line", d: path([[accuracy[j], low[j]], [accuracy[j], high[j]]]) }),
        s("circle", { class: "mark", cx: x(accuracy[j]), cy: y(theta[j]), r: 4 }))),
      !Number.isNaN(cx) && [
        s("circle", { class: "warm line", cx, cy, r: 7 }),
        s("text", { class: "warm mark", x: cx + (onRight ? -12 : 12), y: cy + (onRight ? -4 : 12),
          "text-anchor": onRight ? "end" : "start" }, text)],
    ];
  });
}

function drawInformation() {
  const { theta, binary, total } = DATA.bank, along = (values) => Array.from(theta, (t, g) => [t, values[g]]);
  const xs = [theta[0], theta.at(-1)], peak = extent(total)[1];
  const gains = DATA.n_keyed > 0; // scored items have no wrong option to choose
  const frame = { label: "Test information against ability", height: 300, xs, ys: [0, 1.22 * peak],
    xTitle: "ability θ", yTitle: "information" };
  const marks = LLMS.theta.filter((t, j, all) =>
    j % Math.ceil(all.length / 300) === 0 && t >= xs[0] && t <= xs[1]);
  chart(byId("information"), frame, ({ x, path, left, top, bottom }) => [
    s("path", { class: "warm area", d: path([...along(total), ...along(binary).reverse()]) }),
    s("path", { class: "blue area", d: path([[xs[0], 0], ...along(binary), [xs[1], 0]]) }),
    s("path", { class: "blue line heavy", d: path(along(binary)) }),
    gains && s("path", { class: "warm line heavy", d: path(along(total)) }),
    Array.from(marks, (t) => s("path", { class: "grey line", d: `M${x(t)},${bottom}v-9` })),
    [["warm", "with the choice of wrong option"], ["blue", "right or wrong alone"]].slice(gains ? 0 : 1).map(([kind, text], k) => [
      s("path", { class: `${kind} line heavy`, d: `M${left + 8},${top + 6 + 16 * k}h26` }),
      s("text", { class: `${kind} mark`, x: left + 40, y: top + 10 + 16 * k }, text)]),
  ]);
}
