const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const order = new Intl.Collator("en", { numeric: true }).compare;
const form = document.querySelector(".controls");
const items = all("[data-item]");
const values = (item, key) => item.closest(`[data-${key}]`)?.dataset[key].split("\n") ?? [];

const fields = all("input, select", form).filter((field) => {
  const choices = [...new Set(items.flatMap((item) => values(item, field.name)))].sort(order);
  if (field.options) for (const choice of choices) field.add(new Option(choice, choice));
  if (choices.length < 2) field.closest("label").remove();
  return choices.length > 1;
});

// It is undefined if the item states nothing on the field's subject.
function matches(item, field) {
  const own = values(item, field.name);
  if (!own.length) return undefined;
  if (field.type !== "search") return own.includes(field.value);
  const words = field.value.toLowerCase().split(/\s+/);
  return words.every((word) => own.some((value) => value.toLowerCase().includes(word)));
}

function filter() {
  const active = fields.filter((f) => (f.type === "checkbox" ? f.checked : f.value.trim()));
  const groups = all("[data-group]");
  for (const group of groups) group.hidden = false;
  for (const item of items) item.hidden = active.some((field) => matches(item, field) === false);
  for (const heading of all("thead th[data-item]")) {
    for (const row of heading.closest("table").rows) row.cells[heading.cellIndex].hidden = heading.hidden;
  }
  for (const group of groups.reverse()) {
    const inside = all("[data-item]:not(thead th)", group);
    if (inside.length && inside.every((item) => item.closest("[hidden]"))) group.hidden = true;
  }
  const found = items.filter((i) => !i.closest("[hidden]") && active.some((f) => matches(i, f)));
  form.querySelector("output").value = active.length && !found.length ? "Nothing matches." : "";
  form.querySelector("button").hidden = !active.length;
}

form.hidden = !fields.length;
form.oninput = filter;
form.onsubmit = (event) => event.preventDefault();
form.onreset = () => setTimeout(filter);
// The page of a running rollout reloads itself, which must not undo the reader's filters.
if (document.querySelector("meta[http-equiv]")) {
  const property = (field) => (field.type === "checkbox" ? "checked" : "value");
  try {
    const saved = JSON.parse(sessionStorage[location.pathname] ?? "{}");
    for (const f of fields) if (f.name in saved) f[property(f)] = saved[f.name];
    filter();
    addEventListener("pagehide", () => {
      const state = fields.map((f) => [f.name, f[property(f)]]);
      sessionStorage[location.pathname] = JSON.stringify(Object.fromEntries(state));
    });
  } catch {
    // A sandboxed viewer has no storage.
  }
}
// A link must not lead to something that is filtered out.
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  const target = link && document.getElementById(decodeURIComponent(link.hash.slice(1)));
  if (target?.closest("[hidden]")) {
    form.reset();
    filter();
  }
  const folded = target?.closest("details");
  if (folded) folded.open = true;
});

function sortKey(part, column) {
  const cells = [...(part.rows ?? [part])].map((row) => row.cells[column]);
  const own = cells.filter((cell) => cell?.colSpan === 1);
  const numbers = own.map((cell) => parseFloat(cell.dataset.value)).filter((n) => !isNaN(n));
  if (numbers.length) return Math.max(...numbers);
  return own[0] && !("value" in own[0].dataset) ? own[0].textContent.trim() : "";
}

function compare(a, b, sign) {
  if (a === "" || b === "") return (a === "") - (b === "");
  return sign * (typeof a === "number" && typeof b === "number" ? a - b : order(a, b));
}

for (const heading of all("th[data-sort]")) {
  const table = heading.closest("table");
  const parts = [...(table.tBodies.length > 1 ? table.tBodies : (table.tBodies[0]?.rows ?? []))];
  if (parts.length < 2) continue;
  const turns = ["ascending", "descending"];
  if (heading.dataset.sort === "down") turns.reverse();
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  button.onclick = () => {
    const turn = turns[turns.indexOf(heading.getAttribute("aria-sort")) + 1];
    for (const other of all("[aria-sort]", table)) other.removeAttribute("aria-sort");
    const keyed = parts.map((part) => [sortKey(part, heading.cellIndex), part]);
    if (turn) {
      heading.setAttribute("aria-sort", turn);
      keyed.sort(([a], [b]) => compare(a, b, turn === "ascending" ? 1 : -1));
    }
    parts[0].parentNode.append(...keyed.map(([, part]) => part));
  };
}
