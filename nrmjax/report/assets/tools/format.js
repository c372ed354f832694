// Numbers and lists as text.

const LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const GROUPED = new Intl.NumberFormat("en-US");
const unknown = (x) => x === null || x === undefined || Number.isNaN(x);

const whole = (x) => (unknown(x) ? "–" : GROUPED.format(Math.round(x)));
const percent = (x, digits = 1) => (unknown(x) ? "–" : `${(100 * x).toFixed(digits)}%`);
const belowOne = (x) => (unknown(x) ? "–" : Math.min(x, 0.999).toFixed(3));
const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

function signed(x, digits = 2) {
  if (unknown(x)) return "–";
  const size = Math.abs(x).toFixed(digits);
  return x === 0 ? size : (x < 0 ? "−" : "+") + size;
}

const points = (x) => signed(100 * x, 1);
const between = (low, high, format = signed) => `${format(low)} to ${format(high)}`;
const tickText = (x) => GROUPED.format(x).replace("-", "−");
const tickPercent = (x) => `${+(100 * x).toFixed(2)}%`;

// The first few of some things, each made text or an element by `show`, with commas between.
const listed = (things, most, show = String) => [
  things.slice(0, most).map((thing, k) => [k > 0 && (k === things.length - 1 ? " and " : ", "), show(thing)]),
  things.length > most && ` and ${whole(things.length - most)} more`,
];

// Accuracy on a benchmark, marked if it rests on few answers or on part of it, or is a surprise.
function resultText({ count, accuracy, surprise, partial }) {
  const text = whole(100 * accuracy) + (partial ? "*" : "") + ["▼", "", "▲"][surprise + 1];
  return count > 0 && count < DATA.few_answers ? `(${text})` : text;
}
