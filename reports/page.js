"use strict";
// The URL holds the page's state: the selected methods and sort orders in its query, and the target
// in its fragment. Every control updates the URL, and `renderState` applies it to the page.
const selectAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const getQuery = () => new URLSearchParams(location.search);
const getTarget = () => document.getElementById(location.hash.slice(1));

function updateState(change, historyMethod = "pushState") {
  const state = getQuery();
  change(state);
  const url = new URL(location.href);
  url.search = state;
  // A sandboxed viewer may reject a new URL. The controls still work there.
  try {
    history[historyMethod](null, "", url);
  } catch {}
  renderState(state);
}

// Sorting. Each row group is sorted separately, with missing values last.
const tables = selectAll("table:has(thead button)").map((table, index) => ({
  key: `sort-${table.id || index}`,
  headings: [...table.tHead.rows[table.tHead.rows.length - 1].cells],
  bodies: selectAll("tbody", table).map((body) => [body, selectAll("tr:has(th[scope=row])", body)]),
  unsorted: selectAll("th[aria-sort]", table).map((heading) => [heading, heading.ariaSort]),
  sortKey: null,
}));

function sortTable(table, sortKey) {
  if (sortKey === table.sortKey) return;
  table.sortKey = sortKey;
  const [column, order] = (sortKey || "").split("-");
  const heading = table.headings[column];
  table.headings.forEach((each) => (each.ariaSort = null));
  for (const [each, direction] of heading ? [[heading, order]] : table.unsorted) each.ariaSort = direction;
  const sign = order === "ascending" ? 1 : -1;
  const compare = (left, right) => {
    const [a, b] = [left, right].map((row) => row.cells[column]);
    if (a.scope === "row") return sign * a.textContent.localeCompare(b.textContent);
    const [x, y] = [a.dataset.value, b.dataset.value];
    return x && y ? sign * (x - y) : !x - !y;
  };
  for (const [body, rows] of table.bodies) body.append(...(heading ? [...rows].sort(compare) : rows));
}

for (const table of tables) {
  for (const heading of table.headings.filter((each) => each.querySelector("button"))) {
    heading.addEventListener("click", () => {
      const flipped = { ascending: "descending", descending: "ascending" }[heading.ariaSort];
      const order = flipped || heading.dataset.first || "ascending";
      updateState((state) => state.set(table.key, `${heading.cellIndex}-${order}`));
    });
  }
}

// One set of switches serves the figures of every data set.
const switches = document.querySelector(".switches");
const checkboxes = selectAll(".switches input");
const getCheckedBoxes = () => checkboxes.filter((box) => box.checked);

function showOnlyMethods(indices, root) {
  for (const mark of selectAll("[data-method]", root)) {
    mark.classList.toggle("off", !indices.has(mark.dataset.method));
  }
}

function showMethods(names) {
  checkboxes.forEach((box) => (box.checked = names.length ? names.includes(box.name) : box.defaultChecked));
  const indices = new Set(getCheckedBoxes().map((box) => box.value));
  switches.querySelector("output").value = `(${indices.size} of ${checkboxes.length})`;
  for (const figure of selectAll(".switched figure:has([data-method])")) {
    showOnlyMethods(indices, figure);
    figure.classList.toggle("off", indices.size > 0 && !figure.querySelector("[data-method]:not(.off)"));
  }
}

function selectMethods(selected, historyMethod) {
  updateState((state) => {
    state.delete("show");
    if (checkboxes.every((box) => box.defaultChecked === selected.includes(box))) return;
    for (const name of selected.length ? selected.map((box) => box.name) : [""]) state.append("show", name);
  }, historyMethod);
}

if (switches) {
  switches.open = matchMedia("(min-width: 701px)").matches;
  switches.addEventListener("change", () => selectMethods(getCheckedBoxes()));
  for (const button of selectAll("button", switches)) {
    const filters = { all: () => true, none: () => false, first: (box) => box.defaultChecked };
    button.addEventListener("click", () => selectMethods(checkboxes.filter(filters[button.value])));
  }
}

// Hovering over a method's switch or legend entry highlights its curves.
for (const area of selectAll(".switched")) {
  const curves = selectAll("g[data-method]", area);
  const highlight = (index) =>
    curves.forEach((curve) => curve.classList.toggle("dim", !!index && curve.dataset.method !== index));
  area.addEventListener("pointerover", ({ target, pointerType }) => {
    if (pointerType === "touch") return;
    highlight(target.checked ? target.value : target.closest("g[data-method], .legend [data-method]")?.dataset.method);
  });
  for (const event of ["pointerleave", "change"]) area.addEventListener(event, () => highlight());
}

// A probe set's figure shows the reference, and each method whose comparison is open.
for (const section of selectAll(".why")) {
  const updateCharts = () => {
    const open = selectAll(".case[open]", section).map((each) => each.dataset.compared);
    showOnlyMethods(new Set([section.dataset.reference, ...open]), section);
  };
  section.addEventListener("toggle", updateCharts, true);
  updateCharts();
}

// One data set at a time: the one that holds the target. Without scripts they form one long page.
const datasets = selectAll(".dataset");

function showDataset() {
  const current = getTarget()?.closest(".dataset") || datasets.find((each) => each.id === history.state);
  const selected = current || (location.hash && datasets.find((each) => each.hidden === false)) || datasets[0];
  datasets.forEach((each) => (each.hidden = each !== selected));
  selectAll(".tabs a").forEach((tab) => (tab.ariaCurrent = tab.hash === `#${selected.id}` ? "true" : null));
  const area = selected.querySelector(".switched");
  if (area && switches.parentNode !== area) area.prepend(switches);
  switches.hidden = !area;
  // A target outside the data sets does not identify the open one, so the history entry stores it.
  if (history.state !== selected.id) {
    try {
      history.replaceState(selected.id, "");
    } catch {}
  }
}

function renderState(state = getQuery()) {
  tables.forEach((table) => sortTable(table, state.get(table.key)));
  if (switches) showMethods(state.getAll("show"));
  if (datasets.length) showDataset();
}

// Back and reload return to an entry that has its state, and the browser restores their scrolling.
function handleNavigation() {
  const isNew = history.state === null;
  renderState();
  const element = getTarget();
  for (let ancestor = element; ancestor; ancestor = ancestor.parentElement) {
    if (ancestor.tagName === "DETAILS") ancestor.open = true;
  }
  // A false positive's figure needs the comparison of a method that it misleads.
  const section = element?.matches(".why figure") && element.closest(".why");
  if (section) {
    const drawn = selectAll("[data-method]", element).map((mark) => mark.dataset.method);
    const cases = selectAll(".case", section).filter((each) => drawn.includes(each.dataset.compared));
    if (!cases.some((each) => each.open)) cases.forEach((each) => (each.open = true));
  }
  if (!isNew || !element?.closest(".dataset")) return;
  if (element.matches(".switched figure.off")) {
    const plotted = selectAll("[data-method]", element).map((mark) => mark.dataset.method);
    selectMethods(checkboxes.filter((box) => box.checked || plotted.includes(box.value)), "replaceState");
  }
  // The target may have been hidden when the browser tried to scroll to it.
  requestAnimationFrame(() => element.scrollIntoView());
}

addEventListener("popstate", handleNavigation);
handleNavigation();

for (const element of selectAll("figure[id], h2[id], h3[id]")) {
  const link = Object.assign(document.createElement("a"), { href: `#${element.id}`, className: "anchor" });
  link.ariaLabel = "Link to this";
  (element.querySelector("figcaption b") || element).append(link);
}

// A term's meaning opens beside it. Without scripts, the link leads to the glossary.
const popup = Object.assign(document.createElement("div"), { className: "meaning", role: "status", hidden: true });
document.body.append(popup);
addEventListener("keydown", ({ key }) => key === "Escape" && (popup.hidden = true));
addEventListener("click", (event) => {
  const term = event.target.closest?.("a.term");
  popup.hidden = !term;
  if (!term) return;
  event.preventDefault();
  const [name, definition] = selectAll("dt, dd", document.querySelector(term.hash)).map((part) => part.textContent);
  popup.replaceChildren(Object.assign(document.createElement("b"), { textContent: name }), " ", definition);
  const { left, bottom } = term.getBoundingClientRect();
  const maxLeft = document.documentElement.clientWidth - popup.offsetWidth - 8;
  popup.style.translate = `${scrollX + Math.min(left, maxLeft)}px ${scrollY + bottom + 6}px`;
});

// Collapsed tables are expanded for printing.
addEventListener("beforeprint", () => {
  const collapsed = selectAll("details:not([open], .optional, .switches)");
  collapsed.forEach((each) => (each.open = true));
  addEventListener("afterprint", () => collapsed.forEach((each) => (each.open = false)), { once: true });
});
