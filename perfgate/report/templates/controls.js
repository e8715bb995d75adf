const MOST_UNFOLDED = 60;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const order = new Intl.Collator("en", { numeric: true }).compare;
const form = document.querySelector(".controls"), fields = all("input, select", form);
const items = all("[data-item]");
const searchWords = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);

// An item's names are its benchmarks too.
function values(item, filter) {
  const key = filter === "benchmark" ? "name" : filter;
  return item.closest(`[data-${key}]`)?.dataset[key].split("\n") ?? [];
}

// It is undefined if the item states nothing on the filter's subject.
function matches(item, [filter, wanted]) {
  const stated = values(item, filter);
  if (!stated.length) return undefined;
  if (filter !== "name") return stated.includes(wanted);
  const text = [...stated, ...values(item, "node"), ...values(item, "device")].join(" ").toLowerCase();
  return searchWords(wanted).every((word) => text.includes(word));
}

// Hides what the filters rule out, and returns the items that they ask for.
function filterItems(filters) {
  const active = Object.entries(filters), groups = all("[data-group]");
  for (const group of groups) group.hidden = false;
  for (const item of items) item.hidden = active.some((filter) => matches(item, filter) === false);
  for (const heading of all("thead th[data-item]")) {
    for (const row of heading.closest("table").rows) row.cells[heading.cellIndex].hidden = heading.hidden;
  }
  for (const group of groups.reverse()) {
    const inside = all("[data-item]:not(thead th)", group);
    if (inside.length && inside.every((item) => item.closest("[hidden]"))) group.hidden = true;
  }
  const found = items.filter((item) => !item.closest("[hidden]") && active.some((filter) => matches(item, filter)));
  const inFolds = new Map();
  for (const fold of found.map((item) => item.closest("details[data-group]"))) inFolds.set(fold, (inFolds.get(fold) ?? 0) + 1);
  for (const [fold, count] of inFolds) if (fold && count <= MOST_UNFOLDED) fold.open = true;
  return found;
}

const addressOf = (filters) => `#${new URLSearchParams(Object.entries(filters).filter(([, value]) => value))}`;

// Starts the filters, which live in the address. `readings` are those of nodemap.js.
function start(readings) {
  for (const field of fields) {
    const ofItems = field.name === "benchmark" ? [] : items.flatMap((item) => values(item, field.name));
    const choices = [...new Set([...ofItems, ...(readings?.choices(field.name) ?? [])])].sort(order);
    if (field.options) for (const choice of choices) field.add(new Option(choice, choice));
    field.hasChoice = choices.length > 1;
  }

  function apply() {
    const filters = Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim()));
    const isActive = Object.keys(filters).length > 0;
    const found = filterItems(filters);
    // Beside a map, the other items only frame its rows, unless a search names one.
    const isNamed = (item) => filters.name && matches(item, ["name", filters.name]);
    const hasMatch = readings ? readings.show(filters) > 0 || found.some(isNamed) : found.length > 0;
    for (const field of fields) field.closest("label").hidden = !field.hasChoice && !filters[field.name];
    form.hidden = !form.querySelector("label:not([hidden])");
    form.querySelector("output").value = isActive && !hasMatch ? "Nothing matches." : "";
    form.querySelector("button").hidden = !isActive;
    document.body.classList.toggle("filtered", isActive);
    return filters;
  }

  function follow() {
    const wanted = new URLSearchParams(location.hash.slice(1));
    for (const field of fields) {
      const value = wanted.get(field.name) ?? "";
      if (field.options && ![...field.options].some((option) => option.value === value)) field.add(new Option(value, value));
      if (field.type === "checkbox") field.checked = value === field.value;
      else field.value = value;
    }
    const isActive = Object.keys(apply()).length > 0, target = document.querySelector(":target");
    target?.closest("details")?.setAttribute("open", "");
    target?.scrollIntoView();
    if (isActive && form.getBoundingClientRect().top < 0) form.scrollIntoView();
  }

  form.oninput = () => history.replaceState(history.state, "", addressOf(apply()));
  form.onsubmit = (event) => event.preventDefault();
  form.onreset = () => setTimeout(form.oninput);
  addEventListener("hashchange", follow);
  follow();
  keepFolds();
}

// The page of a running rollout reloads itself, and may have gained folds by then. So a fold is
// known by its id, or else by its SKU, its title without the counts, and its turn among the like.
function keepFolds() {
  const chosen = { ...history.state?.folds }, names = new Map(), turns = {};
  for (const fold of all("details")) {
    const title = fold.id || `${values(fold, "sku")} ${fold.firstElementChild.textContent.replace(/\b\d[\d,]*\b/g, "")}`;
    turns[title] = (turns[title] ?? 0) + 1;
    names.set(fold, `${title} ${turns[title]}`);
    fold.open = chosen[names.get(fold)] ?? fold.open;
  }
  addEventListener("click", (event) => {
    const fold = event.target.closest("summary")?.parentNode;
    if (!fold) return;
    chosen[names.get(fold)] = !fold.open;
    history.replaceState({ folds: chosen }, "");
  });
}

function sortKey(part, column) {
  const cells = [...(part.rows ?? [part])].map((row) => row.cells[column]);
  const single = cells.filter((cell) => cell?.colSpan === 1);
  const numbers = single.map((cell) => parseFloat(cell.dataset.value)).filter((n) => !isNaN(n));
  if (numbers.length) return Math.max(...numbers);
  return single[0] && !("value" in single[0].dataset) ? single[0].textContent.trim() : "";
}

function compare(a, b, sign) {
  if (a === "" || b === "") return (a === "") - (b === "");
  return sign * (typeof a === "number" && typeof b === "number" ? a - b : order(a, b));
}

// Clicks on the heading call `sort` with 1 to ascend, -1 to descend, and 0 for the first order.
function sortOnClick(heading, sort) {
  const turns = ["ascending", "descending"], button = document.createElement("button");
  if (heading.dataset.sort === "down") turns.reverse();
  button.append(...heading.childNodes);
  heading.append(button);
  button.onclick = () => {
    const turn = turns[turns.indexOf(heading.getAttribute("aria-sort")) + 1];
    for (const other of all("[aria-sort]", heading.parentNode)) other.removeAttribute("aria-sort");
    if (turn) heading.setAttribute("aria-sort", turn);
    sort({ ascending: 1, descending: -1 }[turn] ?? 0);
  };
}

for (const heading of all("th[data-sort]:not([data-by])")) {
  const table = heading.closest("table");
  const parts = [...(table.tBodies.length > 1 ? table.tBodies : (table.tBodies[0]?.rows ?? []))];
  if (parts.length < 2) continue;
  sortOnClick(heading, (sign) => {
    const keyed = parts.map((part) => [sortKey(part, heading.cellIndex), part]);
    if (sign) keyed.sort(([a], [b]) => compare(a, b, sign));
    parts[0].parentNode.append(...keyed.map(([, part]) => part));
  });
}
