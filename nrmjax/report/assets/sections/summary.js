// The top of the page, and its last section: cautions, headline figures and settings.

function leaderCard() {
  const leaders = range(N_LLMS).filter((j) => LLMS.rank_low[j] === 1).length, { name } = LLMS;
  if (!HAS_ERRORS) return ["Highest θ", name[0], "this fit gives no errors"];
  if (range(N_LLMS).every((j) => LLMS.rank_high[j] - LLMS.rank_low[j] === N_LLMS - 1)) {
    return ["Highest θ", "None stands out", "these LLMs cannot be told apart"];
  }
  if (leaders > 1) return ["Highest θ", name[0], `${counted(leaders - 1, "other")} could be first too`];
  return ["Highest θ", name[0], LLMS.rank_high[0] === 1 ? "clearly ahead of the rest" : `it could rank as low as ${LLMS.rank_high[0]}`];
}

function keysCard() {
  const { count } = DATA.flags[0];
  if (!DATA.n_keyed) return ["Suspect keys", "No keys", "these items are only scored"];
  return ["Suspect keys", whole(count), DATA.weak_fleet ? "but this fleet is too weak to judge"
    : `${percent(count / DATA.n_keyed)} of items${count ? ", worth a second look" : ""}`];
}

function setUpSummary() {
  const { bank, notes, settings } = DATA, second = bank.second_dimension;
  const card = (place, title, value, text) => leadTo(h("a", { class: "card" },
    h("span", { class: "small" }, title), h("b", {}, value), h("span", { class: "small" }, text)), place);
  const opening = (note) => `${note.split(". ")[0].replace(/\.?$/, ".").replace(/^(.{130}).{2,}/s, "$1…")} `;
  fill(byId("subtitle"), counted(DATA.n_items, "item"),
    BENCHMARKS.name.length > 1 && ` in ${counted(BENCHMARKS.name.length, "benchmark")}`,
    DATA.effective_size < 0.95 * N_LLMS && ` · with relatives sharing a vote, the LLMs count as ${DATA.effective_size.toFixed(1)}`,
    settings.model && ` · fitted with ${settings.model}`, " · ", link("terms", {}, "what the terms mean"));
  fill(byId("alerts"),
    !DATA.converged && h("p", { class: "alert", role: "alert" }, h("b", {}, "This fit did not converge. "), "Every number on this page may be off."),
    notes.length > 0 && h("p", { class: "alert" }, h("b", {}, "Caution. "), notes.map(opening), link("about", {}, "Read more")));
  fill(byId("cards"),
    card("leaderboard", ...leaderCard()),
    card("measurement", HAS_ERRORS ? "Reliability" : "Reliability of accuracy", belowOne(bank.reliability),
      bank.range ? `good for θ from ${between(...bank.range)}` : "too few items to measure θ well"),
    card("measurement", "Is one ability enough?", second === null ? "Unknown" : bank.verdict,
      second === null ? "too little data to tell" : `the next pattern is ${percent(second, 0)} as strong`),
    card("items", ...keysCard()));
  fill(byId("notes"), notes.map((note) => h("li", {}, note)));
  fill(byId("coverage"), terms(DATA.coverage));
  fill(byId("settings"), terms(settings));
  fill(byId("footer"), `Made with nrmjax ${DATA.version}. Intervals cover the choice of items, not of prompts or training runs.`);
  for (const anchor of document.querySelectorAll("nav a")) leadTo(anchor, anchor.hash.slice(1));
}
