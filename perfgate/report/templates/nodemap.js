// Draws the map and its table from the readings that the filters leave. A row is a reading's
// index, and a lower one is worse. It stands in one module with controls.js.
const MOST_LANES = 40, FIRST_ROWS = 60, MORE_ROWS = 400;
const PLACE = ["sku", "stack", "node", "device"];
const data = JSON.parse(document.getElementById("readings-data").textContent);
const valueOf = (column, row) => column.values[column.indexes[row] ?? 0];
const named = (column, keys) =>
  (column.values = column.values.map((parts) => Object.fromEntries(keys.map((key, n) => [key, parts[n]]))));
const places = named(data.place, PLACE);
const kinds = named(data.kind, ["benchmark", "metric", "tone", "outcome", "failed", "note"]);
const placeOf = (row) => valueOf(data.place, row), kindOf = (row) => valueOf(data.kind, row);
const changeOf = (row) => valueOf(data.change, row)[0];
const distinct = (list, key) => [...new Set(list.map((entry) => entry[key]))].filter(Boolean);
const telling = PLACE.filter((key) => distinct(places, key).length > 1);
const spell = (place, keys) => keys.map((key) => place[key]).filter(Boolean).join(" ");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const signOf = (kind) => kind.outcome.split(" ")[0];
// Only what fails the verdict is amber.
const toneOf = (kind) => (kind.tone === "inconclusive" && !kind.failed ? "note" : kind.tone);

// An undecided change would read as a result, and a long note is left to the table.
function briefOf(row) {
  const { tone, note } = kindOf(row);
  if (!changeOf(row)) return note.length <= 24 ? note : "";
  return tone === "inconclusive" ? "undecided" : changeOf(row);
}

for (const place of places) place.where = spell(place, telling);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A row must have each word of a search, in its place or in its kind. A reading that names no
// node concerns them all.
function rowsLeftBy({ failed, benchmark, name, ...wanted }) {
  const sought = searchWords(name ?? "");
  const found = (...texts) => sought.map((word) => texts.join(" ").toLowerCase().includes(word));
  for (const place of places) {
    const isLeft = PLACE.every((key) => !wanted[key] || !place[key] || place[key] === wanted[key]);
    place.found = isLeft && found(place.node, place.device);
  }
  for (const kind of kinds) {
    const isLeft = (!failed || kind.failed) && (!benchmark || kind.benchmark === benchmark);
    kind.found = isLeft && found(kind.benchmark, kind.metric, kind.note);
  }
  const rows = [];
  for (let row = 0; row < data.count; row++) {
    const inPlace = placeOf(row).found, inKind = kindOf(row).found;
    if (inPlace && inKind && inPlace.every((has, word) => has || inKind[word])) rows.push(row);
  }
  return rows;
}

// Returns the map's columns or its lines, with those that fail first, and finds a row's. Where
// there are too many, each that fails keeps its own while there is room, and the rest are gathered.
function lanesOf(rows, keyOf, gatherBy) {
  const byKey = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (!byKey.has(key)) byKey.set(key, { key, row, size: 1, failed: kindOf(row).failed });
  }
  const each = [...byKey.values()], gathered = new Map();
  const failing = each.filter((lane) => lane.failed);
  const passes = (lane) => kindOf(lane.row).tone === "pass";
  const byName = (a, b) => passes(a) - passes(b) || order(a.key, b.key);
  const alone = each.length > MOST_LANES
    ? failing.slice(0, MOST_LANES)
    : [...failing, ...each.filter((lane) => !lane.failed).sort(byName)];
  for (const lane of each.slice(alone.length)) {
    const key = gatherBy(lane.row) + kindOf(lane.row).outcome;
    if (!gathered.has(key)) gathered.set(key, { ...lane, size: 0 });
    gathered.get(key).size++;
    byKey.set(lane.key, gathered.get(key));
  }
  const lanes = [...alone, ...gathered.values()];
  for (const lane of lanes) lane.isRest = lanes.length > 1 && lane.size > 1;
  return [lanes, (row) => byKey.get(keyOf(row))];
}

function drawMap(rows, filters) {
  const figure = document.querySelector(".map"), table = figure.querySelector("table");
  figure.hidden = !rows.length;
  // The columns of a single node are its devices.
  const here = [...new Set(rows.map(placeOf))], byDevice = distinct(here, "node").length < 2;
  const keys = telling.filter((key) => byDevice || key !== "device");
  const pairKeys = keys.filter((key) => key === "sku" || key === "stack");
  for (const place of here) place.column = spell(place, keys);
  const [columns, columnOf] = lanesOf(rows, (row) => placeOf(row).column, (row) => spell(placeOf(row), pairKeys));
  const [lines, lineOf] = lanesOf(rows, (row) => kindOf(row).benchmark, () => "");
  for (const line of lines) Object.assign(line, { cells: new Map(), failing: new Set() });
  for (const row of rows) {
    const line = lineOf(row), column = columnOf(row);
    if (!line.cells.has(column)) line.cells.set(column, { row, failing: new Set() });
    if (kindOf(row).failed) for (const part of [line, line.cells.get(column)]) part.failing.add(placeOf(row));
  }

  const toColumn = ({ row, size }) => Object.fromEntries((size > 1 ? pairKeys : keys).map((key) => [key, placeOf(row)[key]]));
  const toLine = ({ key, size }) => (size > 1 ? {} : { benchmark: key });
  const link = (narrowed, ...children) => element("a", { href: addressOf({ ...filters, ...narrowed }), tabIndex: -1 }, ...children);
  const rest = (lane, noun) => counted(lane.size, lane.isRest ? `other ${noun}` : noun);
  const failures = ({ row, failing }) => counted(failing.size, placeOf(row).device ? "device" : "node");
  const naming = keys.filter((key) => distinct(here, key).length > 1 || (columns.length === 1 && key === keys.at(-1)));

  // Tells of a cell's or a line's worst reading, as in "9 devices, worst n3 gpu0: median 2.2× slower".
  function worstOf(part) {
    const { row, failing } = part, metric = changeOf(row) && kindOf(row).metric;
    const where = `${failing.size > 1 ? `${failures(part)}, worst ` : ""}${kindOf(row).failed ? placeOf(row).where : ""}`;
    return [where, `${metric} ${briefOf(row)}`.trim()].filter(Boolean).join(": ");
  }

  function titleOf(column) {
    const place = placeOf(column.row);
    if (column.size > 1) return `${spell(place, pairKeys)} ${rest(column, byDevice ? "device" : "node")}`.trim();
    return spell(place, naming) || (columns.length > 1 ? "all" : place.node || "result");
  }

  function heading(column) {
    const className = column.size > 1 ? "gathered" : column.failed ? `${toneOf(kindOf(column.row))} failed` : "";
    return element("th", { scope: "col", className }, link(toColumn(column), titleOf(column)));
  }

  function cell(line, column) {
    const found = line.cells.get(column);
    if (!found) return element("td");
    const kind = kindOf(found.row), isMany = line.size > 1 || column.size > 1;
    const narrowed = { ...toColumn(column), ...toLine(line), ...(isMany && kind.failed && { failed: "yes" }) };
    const words = kind.failed ? (column.size > 1 ? failures(found) : briefOf(found.row)) : "";
    const anchor = link(narrowed, signOf(kind), element("span", {}, ` ${words}`));
    anchor.title = anchor.ariaLabel = `${kind.outcome}: ${kind.benchmark}, ${titleOf(column)}, ${worstOf(found)}`;
    const className = [toneOf(kind), kind.failed && "failed", column.size > 1 && "gathered"].filter(Boolean).join(" ");
    return element("td", { className }, anchor);
  }

  function draw(line) {
    const kind = kindOf(line.row), name = element("b", {}, line.size > 1 ? rest(line, "benchmark") : line.key);
    const worst = element("span", { className: line.failed ? "tag" : "soft" });
    // The worst of many passes is only noise.
    if (line.size === 1 && (kind.tone !== "pass" || here.length === 1)) worst.append(line.failed ? `${signOf(kind)} ` : "", worstOf(line));
    const head = element("th", { scope: "row", className: line.failed ? `${toneOf(kind)} failed` : "" }, link(toLine(line), name, " ", worst));
    return element("tr", {}, head, ...columns.map((column) => cell(line, column)));
  }

  const hadFocus = table.contains(document.activeElement);
  const corner = element("td", { className: "soft" }, "benchmark, and its worst reading");
  table.className = columns.length > 8 ? "many" : columns.length > 2 ? "several" : "few";
  table.replaceChildren(
    element("thead", {}, element("tr", {}, corner, ...columns.map(heading))),
    element("tbody", {}, ...lines.map(draw)),
  );
  const seen = new Set(lines.flatMap((line) => [...line.cells.values()].map(({ row }) => kindOf(row).outcome)));
  figure.querySelector("figcaption span").textContent = `${[...seen].sort().join(", ")}.`;
  const first = table.querySelector("tbody td a");
  if (first) first.tabIndex = 0;
  if (hadFocus) first?.focus();
}

// The map is one stop of the tab key.
document.querySelector(".map table").onkeydown = (event) => {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!step || event.altKey || event.metaKey) return;
  event.preventDefault();
  for (let cell = event.target.closest("td, th"); cell; ) {
    cell = event.currentTarget.rows[cell.parentNode.rowIndex + step[0]]?.cells[cell.cellIndex + step[1]];
    const next = cell?.querySelector("a");
    if (next) {
      event.target.tabIndex = -1;
      next.tabIndex = 0;
      return next.focus();
    }
  }
};

const section = document.querySelector(".readings");
const SORT_KEYS = {
  where: (row) => placeOf(row).where,
  benchmark: (row) => kindOf(row).benchmark,
  change: (row) => valueOf(data.change, row)[1] ?? "",
};
let listed = [], sorting = null;

function tableRow(row) {
  const body = section.querySelector("template").content.firstElementChild.cloneNode(true);
  const kind = kindOf(row), bar = valueOf(data.bar, row);
  const texts = { where: placeOf(row).where, benchmark: kind.benchmark, metric: kind.metric, tag: kind.outcome, change: changeOf(row) };
  body.className = kind.tone === "inconclusive" ? "note" : kind.tone;
  for (const [name, text] of Object.entries(texts)) body.querySelector(`.${name}`)?.replaceChildren(text);
  all("[data-label]", body).forEach((cell, n) => (cell.textContent = valueOf(data.numbers[n], row)));
  const prose = kind.note.split(/`([^`]+)`/).map((text, n) => (n % 2 ? element("code", {}, text) : text));
  body.querySelector("td.soft").replaceChildren(...prose.filter(Boolean));
  if (!bar) body.querySelector("svg")?.remove();
  else for (const [part, name, n] of [[".band", "width", 0], [".point", "cx", 1], [".range", "x1", 1], [".range", "x2", 2]]) {
    body.querySelector(part).setAttribute(name, `${bar[n]}%`);
  }
  return body;
}

function drawTable() {
  const table = section.querySelector("table"), rows = [...listed];
  if (sorting) {
    const { keyOf, sign } = sorting, keys = [...new Set(rows.map(keyOf))].sort((a, b) => compare(a, b, sign));
    const ranks = new Map(keys.map((key, rank) => [key, rank]));
    rows.sort((a, b) => ranks.get(keyOf(a)) - ranks.get(keyOf(b)));
  }
  const tally = element("span"), button = element("button", { type: "button" }, "Show more");
  function extend(count) {
    const drawn = table.tBodies.length;
    table.append(...rows.slice(drawn, drawn + count).map(tableRow));
    button.hidden = drawn + count >= rows.length;
    tally.textContent = (button.hidden ? "" : `${(drawn + count).toLocaleString("en")} of `) + `${counted(rows.length, "row")}. `;
  }
  for (const body of [...table.tBodies]) body.remove();
  section.hidden = !rows.length;
  section.querySelector(".further").replaceChildren(element("p", {}, tally, button));
  button.onclick = () => extend(MORE_ROWS);
  extend(FIRST_ROWS);
}

for (const heading of all("th[data-by]", section)) {
  sortOnClick(heading, (sign) => {
    sorting = sign && { keyOf: SORT_KEYS[heading.dataset.by], sign };
    drawTable();
  });
}

const readings = {
  choices(key) {
    if (key === "failed") return [...new Set(kinds.map((kind) => (kind.failed ? "yes" : "no")))];
    if (key === "name") return [...distinct(kinds, "benchmark"), ...distinct(kinds, "metric")];
    return distinct(key === "benchmark" ? kinds : places, key);
  },
  show(filters) {
    listed = rowsLeftBy(filters);
    drawMap(listed, filters);
    drawTable();
    return listed.length;
  },
};
