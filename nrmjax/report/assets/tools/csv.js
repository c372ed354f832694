// Saving records as CSV. Text is guarded against spreadsheets as in the package's other files.

function csvCell(value) {
  if (unknown(value)) return "";
  if (typeof value === "number") return String(Number.isInteger(value) ? value : +value.toPrecision(6));
  const text = /^'*[=+\-@\t\r]/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// The file is named after the report, the table and its filter, so that saved files can be told apart.
function saveCsv(about, records) {
  const parts = [document.querySelector("h1").textContent, ...about].filter(Boolean);
  const name = parts.map((part) => (part.match(/[\p{L}\p{N}]+(\.\p{N}+)*/gu) ?? []).join("-").slice(0, 50)).join("_");
  const rows = [Object.keys(records[0]), ...records.map(Object.values)];
  const lines = rows.map((row) => `${row.map(csvCell).join(",")}\r\n`);
  // Without the byte order mark, Excel does not read it as UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  h("a", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
