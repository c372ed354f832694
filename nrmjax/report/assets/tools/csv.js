// Saving records as CSV. Text is guarded against spreadsheets as in the package's other files.

function csvCell(value) {
  if (unknown(value)) return "";
  if (typeof value === "number") return String(Number.isInteger(value) ? value : +value.toPrecision(6));
  const text = /^'*[=+\-@\t\r]/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function saveCsv(name, records) {
  const rows = [Object.keys(records[0]), ...records.map(Object.values)];
  const lines = rows.map((row) => `${row.map(csvCell).join(",")}\r\n`);
  // Without the byte order mark, Excel does not read it as UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  h("a", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
