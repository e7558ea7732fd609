// Sorts, filters and pages the flow table. Only one page is ever in the document.
"use strict";

/** @typedef {(string | number | null)[]} Flow */

const PAGE_ROWS = 100;
const TEXT_COLUMNS = 3;
const ALARM_COLUMNS = [7, 8, 9, 10, 11, 12];

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {Flow[]} */
const flows = JSON.parse(element("data").textContent || "[]");
const filter = /** @type {HTMLInputElement} */ (element("filter"));
const headers = Array.from(document.querySelectorAll("#flows th"));
const collator = new Intl.Collator("en", { numeric: true });
let shown = flows;

/** @param {Flow} flow */
function row(flow) {
  const line = document.createElement("tr");
  flow.forEach((value, column) => {
    const cell = line.insertCell();
    cell.textContent = value === null ? "?" : value.toLocaleString("en");
    cell.classList.toggle("alarm", ALARM_COLUMNS.includes(column) && Boolean(value));
  });
  return line;
}

/** @param {number} first */
function show(first) {
  const last = Math.min(first + PAGE_ROWS, shown.length);
  element("rows").replaceChildren(...shown.slice(first, last).map(row));
  element("position").textContent = `${Math.min(first + 1, last)} to ${last} of ${shown.length}`;
  element("previous").toggleAttribute("disabled", first === 0);
  element("next").toggleAttribute("disabled", last === shown.length);
  element("previous").onclick = () => show(first - PAGE_ROWS);
  element("next").onclick = () => show(last);
}

function select() {
  const words = filter.value.toLowerCase().split(" ").filter(Boolean);
  shown = flows.filter((flow) => {
    const text = words.length ? flow.slice(0, TEXT_COLUMNS).join(" ").toLowerCase() : "";
    return words.every((word) => text.includes(word));
  });
  show(0);
}

/** @param {number} column */
function sort(column) {
  const isText = column < TEXT_COLUMNS;
  const before = headers[column].getAttribute("aria-sort");
  const ascends = before ? before === "descending" : isText;
  headers.forEach((header) => header.removeAttribute("aria-sort"));
  headers[column].setAttribute("aria-sort", ascends ? "ascending" : "descending");
  /** @param {Flow} flow */
  const amount = (flow) => (typeof flow[column] === "number" ? Number(flow[column]) : -1);
  /** @type {(a: Flow, b: Flow) => number} */
  const order = isText
    ? (a, b) => collator.compare(String(a[column]), String(b[column]))
    : (a, b) => amount(a) - amount(b);
  flows.sort(ascends ? order : (a, b) => order(b, a));
  select();
}

headers.forEach((header, column) => header.addEventListener("click", () => sort(column)));
filter.addEventListener("input", select);
select();
