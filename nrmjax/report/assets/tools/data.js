// The report's data. LLMs are numbered by their place on the leaderboard, and items by their place in the list.

const ARRAYS = { uint8: Uint8Array, int8: Int8Array, uint16: Uint16Array, int32: Int32Array, float32: Float32Array };

function unpack(name, value) {
  if (!value?.packed) return value;
  const text = atob(value.bytes), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new ARRAYS[value.packed](bytes.buffer);
}

const DATA = JSON.parse(document.getElementById("data").textContent, unpack);
const { llms: LLMS, pairs: PAIRS, benchmarks: BENCHMARKS, items: ITEMS } = DATA;
const N_LLMS = LLMS.name.length, HAS_ERRORS = PAIRS.tied !== null, RAGGED = DATA.overlap !== null;
const range = (n) => Array.from({ length: n }, (_, i) => i);

// Tables of pairs hold their lower triangle, row by row.
const pairPlace = (a, b) => (Math.max(a, b) * (Math.max(a, b) - 1)) / 2 + Math.min(a, b);

// "tied", "disputed", or "" if θ shows a difference that accuracy does not contradict.
function standing(a, b) {
  if (a === b || !HAS_ERRORS) return "";
  const place = pairPlace(a, b);
  return ["disputed", "tied"].find((kind) => PAIRS[kind][place >> 3] & (1 << (place & 7))) ?? "";
}

const standingWith = (a, kind) => range(N_LLMS).filter((b) => standing(a, b) === kind);

// The families of two or more, each as its members, best first.
const FAMILIES = (() => {
  const members = new Map();
  LLMS.family.forEach((family, j) => members.set(family, [...(members.get(family) ?? []), j]));
  return [...members.values()].filter((family) => family.length > 1);
})();
const familyOf = (j) => FAMILIES.findIndex((family) => LLMS.family[family[0]] === LLMS.family[j]);

// Where LLMs answered different items, their own accuracies do not compare. Those on all items do.
const ACCURACY = RAGGED ? LLMS.expected_accuracy.map((x, j) => (LLMS.n_items[j] ? x : NaN)) : LLMS.accuracy;
const MOST = 0.9; // of some items, from which an LLM counts as having answered them all

// One LLM's result on the benchmark at this place among those shown.
function resultOn(j, place) {
  const at = j * BENCHMARKS.shown.length + place;
  const { count, accuracy, predicted, z, surprise } = BENCHMARKS.cells;
  return { benchmark: BENCHMARKS.name[BENCHMARKS.shown[place]], count: count[at],
    partial: RAGGED && count[at] > 0 && count[at] < MOST * BENCHMARKS.n_answered[BENCHMARKS.shown[place]],
    accuracy: accuracy[at], predicted: predicted[at], z: z[at], surprise: surprise[at] };
}

// A search of names, and of further text. It gives the rows that hold every word of a query, and
// those of them whose name is the query.
function searcher(names, more = () => []) {
  let texts;
  return (query) => {
    const wanted = query.trim(), words = wanted.toLowerCase().split(/\s+/);
    if (!wanted) return { rows: range(names.length), exact: [] };
    texts ??= names.map((name, i) => [name, ...more(i)].join("\n").toLowerCase());
    const rows = range(names.length).filter((i) => words.every((word) => texts[i].includes(word)));
    const exact = rows.filter((i) => names[i].toLowerCase() === wanted.toLowerCase());
    return { rows, exact: exact.sort((a, b) => (names[b] === wanted) - (names[a] === wanted)) };
  };
}
