// The server renders every page, and every page works without this script. It keeps a page
// up to date in place, sends forms without leaving it, and adds the keys.

const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/**
 * @param {string} selector
 * @param {ParentNode} within
 */
const all = (selector, within = document) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

/**
 * Fetches a page. It throws if the server cannot be reached in time.
 * @param {string} address
 * @param {RequestInit} options
 */
async function fetchPage(address, options = {}) {
  const response = await fetch(address, { signal: AbortSignal.timeout(30_000), ...options });
  const text = await response.text();
  const page = new DOMParser().parseFromString(text, "text/html");
  const outcome = page.getElementById("outcome");
  const isPlain = response.headers.get("content-type")?.startsWith("text/plain");
  const otherwise = isPlain ? text.slice(0, 300) : `The server answered ${response.status}.`;
  const [title, advice] = ["h1", "p"].map((part) => outcome?.querySelector(part)?.textContent);
  return { status: response.status, page, outcome, advice: advice ?? otherwise, message: (title ? `${title}. ` : "") + (advice ?? otherwise) };
}

// Changing a page under its reader

/**
 * Makes an element like its newer self. It leaves alone what the reader owns: forms, and which details are open.
 * @param {Element} old
 * @param {Element} fresh
 */
function morph(old, fresh) {
  if (old.matches("form, [data-part], .changes")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.matches("[data-steady]")) morphSteadily(old, fresh);
  else if (!drafts.has(old.getAttribute("data-draft") ?? "")) morphChildren(old, fresh);
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function morphChildren(old, fresh) {
  /** @param {Node} node */
  const keyOf = (node) => (node instanceof Element ? node.id || `${node.nodeName} ${node.classList[0] ?? ""}` : node.nodeName);
  const unmatched = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const match = unmatched.get(keyOf(child))?.shift();
    if (match instanceof Element && child instanceof Element) morph(match, child);
    else if (match && match.nodeValue !== child.nodeValue) match.nodeValue = child.nodeValue;
    return match ?? child;
  });
  for (const gone of [...unmatched.values()].flat()) gone.remove();
  // Moving an element would take the focus from it, so only new elements and the text between them are put in place.
  /** @type {ChildNode | null} */
  let next = null;
  for (const child of wanted.reverse()) {
    if (child.parentNode !== old || (!(child instanceof Element) && child.nextSibling !== next)) old.insertBefore(child, next);
    next = child;
  }
}

/**
 * Updates a list without moving a row. One that has gone stays, and is marked. A list that grows at its end does so. Any other change is offered.
 * @param {Element} list
 * @param {Element} fresh
 */
function morphSteadily(list, fresh) {
  const shown = new Map([...list.children].map((row) => [row.id, row]));
  const rows = [...fresh.children];
  const lastShown = rows.findLastIndex((row) => shown.has(row.id));
  for (const row of rows.slice(0, lastShown + 1)) {
    const old = shown.get(row.id);
    if (old) morph(old, row);
  }
  const ids = new Set(rows.map((row) => row.id));
  for (const [id, row] of shown) row.toggleAttribute("data-gone", !ids.has(id));
  if (list.getAttribute("data-steady") === "oldest first" || shown.size === 0) list.append(...rows.slice(lastShown + 1));
  const isCurrent = rows.length === list.children.length && rows.every((row, i) => row.id === list.children[i].id);
  const held = rows.filter((row) => !shown.has(row.id) && !list.contains(row)).length;
  for (const offer of all(".changes")) Object.assign(offer, { hidden: isCurrent, textContent: held ? `Show ${held} new` : "Update the list" });
  showChanges = () => {
    list.replaceChildren(...rows.map((row) => shown.get(row.id) ?? row));
    for (const offer of all(".changes")) offer.hidden = true;
  };
}

let showChanges = () => {};

/**
 * Makes a change, and scrolls so that what the reader is at stays where it was on the screen.
 * @param {() => void} change
 */
function keepingPlace(change) {
  /** @param {Element} element */
  const isOnScreen = (element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return bottom > 48 && top < innerHeight && element.checkVisibility();
  };
  const places = [...all(".need :focus"), ...all(".need:focus"), ...all(".need:hover"), ...all(".entries > li, .need, .sessions > li")];
  const place = places.find(isOnScreen);
  const before = place?.getBoundingClientRect().top ?? 0;
  change();
  if (!place?.isConnected) return;
  const shift = place.getBoundingClientRect().top - before;
  const room = document.documentElement.scrollHeight - innerHeight - scrollY;
  if (shift > room) document.body.style.minHeight = `${scrollY + shift + innerHeight}px`;
  if (Math.abs(shift) >= 1) scrollBy(0, shift);
}

// Staying up to date

/** The text so far of each message that is being written, by its item. @type {Map<string, string>} */
const drafts = new Map();
/** @type {EventSource | undefined} */
let stream;
let streamOpened = 0;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let timer;
let isRefreshing = false;
let isStale = false;

/** @param {string} problem "" if there is none */
function showConnection(problem) {
  const banner = /** @type {HTMLElement} */ (document.getElementById("connection"));
  banner.hidden = !problem;
  if (banner.textContent !== problem) banner.textContent = problem;
}

/** Reads the page again now, or as soon as the reading that is under way has ended. */
async function refresh() {
  const { source } = main.dataset;
  isStale = isRefreshing;
  if (isRefreshing || !source || document.hidden) return;
  isRefreshing = true;
  clearTimeout(timer);
  let pause = 3000;
  try {
    const { status, page, message } = await fetchPage(source);
    const fresh = page.querySelector("main");
    showConnection(status === 200 && fresh ? "" : `This page is out of date. ${message}`);
    if (status === 404) delete main.dataset.source;
    if (status === 200 && fresh) {
      keepingPlace(() => (morph(main, fresh), showDrafts()));
      enableButtons();
      listen();
      pause = Number(main.dataset.refresh);
    }
  } catch {
    showConnection("The inspector cannot be reached, so this page may be out of date. It keeps trying, and what you have typed is kept.");
  }
  timer = setTimeout(refresh, pause);
  // A busy session changes faster than anybody reads.
  setTimeout(() => {
    isRefreshing = false;
    if (isStale) refresh();
  }, 250);
}

/** Opens the page's stream, if it has one. One that ends is opened again by the next refresh. */
function listen() {
  if (stream || !main.dataset.stream || document.hidden || Date.now() < streamOpened + 2000) return;
  streamOpened = Date.now();
  stream = new EventSource(main.dataset.stream);
  stream.addEventListener("error", stopListening);
  stream.addEventListener("changed", refresh);
  stream.addEventListener("text", (event) => {
    /** @type {{item: string, isFirst: boolean, text: string}} */
    const { item, isFirst, text } = JSON.parse(event.data);
    drafts.set(item, (isFirst ? "" : (drafts.get(item) ?? "")) + text);
    keepingPlace(showDrafts);
  });
}

function stopListening() {
  stream?.close();
  stream = undefined;
}

function showDrafts() {
  for (const [item, text] of drafts) {
    const message = document.getElementById(`item-${item}`);
    const draft = message?.querySelector("[data-draft]");
    if (draft && draft.textContent !== text) draft.textContent = text;
    if (message && !draft) drafts.delete(item);
  }
}

/** Fills in the parts of a page that are too slow for it to wait for. */
async function loadParts() {
  for (const part of document.hidden ? [] : all("[data-part]")) {
    const answer = await fetchPage(part.dataset.part ?? "").catch(() => undefined);
    const fresh = answer?.page.getElementById(part.id);
    if (fresh) morphChildren(part, fresh);
    else part.textContent = `The charts could not be counted, and are tried again in a minute. ${answer?.message ?? ""}`;
  }
}

// Acting

/** Lets a form be sent unless it is on its way, or its subject has been settled. */
function enableButtons() {
  for (const button of all("form[method=post] button")) button.toggleAttribute("disabled", !!button.closest("[data-gone], [data-sending], [data-done]"));
}

/**
 * Says what came of a form: beside the field that is wrong, or else below the form.
 * @param {HTMLFormElement} form
 * @param {"done" | "error"} kind
 * @param {string} message
 * @param {string} fieldName
 */
function tell(form, kind, message, fieldName = "") {
  const note = Object.assign(document.createElement("p"), { className: kind, textContent: message, role: "alert" });
  const field = form.querySelector(`[name="${CSS.escape(fieldName)}"]`);
  if (field instanceof HTMLElement) {
    field.setAttribute("aria-invalid", "true");
    field.closest("details")?.setAttribute("open", "");
    field.focus();
    if (form.matches(".line")) form.append(note);
    else field.after(note);
  } else if (form.closest(".need")) {
    form.append(note);
  } else {
    // Such a form leaves the page with its turn.
    document.getElementById("toast")?.remove();
    document.body.append(Object.assign(note, { id: "toast", className: "" }));
    setTimeout(() => note.remove(), 8000);
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {string} action
 */
async function send(form, action) {
  const need = /** @type {HTMLElement | null} */ (form.closest(".need"));
  const forms = need ? all("form", need) : [form];
  need?.focus({ preventScroll: true }); // A button that is disabled would drop the focus, and the keys would start from the top.
  const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  for (const other of forms) {
    other.toggleAttribute("data-sending", true);
    for (const note of all(".error", other)) note.remove();
    for (const field of all("[aria-invalid]", other)) field.removeAttribute("aria-invalid");
  }
  enableButtons();
  try {
    const { status, outcome, advice, message } = await fetchPage(action, { method: "POST", body });
    const { next, field } = outcome?.dataset ?? {};
    const isDone = status === 200 && outcome !== null;
    if (isDone && next) return location.assign(new URL(next, document.baseURI));
    tell(form, isDone ? "done" : "error", field ? advice : message, field);
    for (const other of forms) other.toggleAttribute("data-done", isDone);
    refresh();
  } catch {
    tell(form, "error", "No answer came, so this may or may not have been done. Send it again: it counts only once.");
  } finally {
    for (const other of forms) other.removeAttribute("data-sending");
    enableButtons();
  }
}

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.method !== "post") return;
  event.preventDefault();
  if (!form.dataset.confirm || confirm(form.dataset.confirm)) send(form, event.submitter?.getAttribute("formaction") ?? form.action);
});

// Edited arguments are sent even if their editor is closed, so the button says so.
document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLTextAreaElement) || !target.form) return;
  for (const button of all("[data-edited]", target.form)) {
    button.dataset.unedited ??= button.textContent ?? "";
    button.textContent = (target.value === target.defaultValue ? button.dataset.unedited : button.dataset.edited) ?? "";
  }
});

// Keys and preferences

function applyPreferences() {
  document.documentElement.className = `${localStorage.getItem("refold-theme") ?? ""} ${localStorage.getItem("refold-times") ?? ""}`;
}

document.addEventListener("click", (event) => {
  const control = event.target instanceof Element && event.target.closest("a[role=button]");
  if (!control) return;
  event.preventDefault();
  if (control.id === "theme") {
    const isDark = (localStorage.getItem("refold-theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
    localStorage.setItem("refold-theme", isDark ? "light" : "dark");
  } else if (control.id === "exact") {
    localStorage.setItem("refold-times", localStorage.getItem("refold-times") ? "" : "exact");
  } else {
    showChanges();
  }
  applyPreferences();
});

/** @param {1 | -1} step */
function moveFocus(step) {
  const rows = all("[data-row]");
  const at = rows.findLastIndex((row) => row.contains(document.activeElement));
  rows[Math.min(Math.max(at + step, 0), rows.length - 1)]?.focus();
}

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || !(target instanceof HTMLElement)) return;
  if (target.matches("input, textarea, select")) {
    if (key === "Escape") target.blur();
    return;
  }
  const control = all("[data-key]").find((element) => element.dataset.key === key);
  if (key === "j" || key === "k") moveFocus(key === "j" ? 1 : -1);
  else if (control instanceof HTMLInputElement) control.focus();
  else if (control) control.click();
  else return;
  event.preventDefault();
});

// A hidden tab gives up its stream, since a browser has few connections for one server.
document.addEventListener("visibilitychange", () => (document.hidden ? stopListening() : (refresh(), loadParts())));

applyPreferences();
listen();
loadParts();
setInterval(loadParts, 60_000);
if (main.dataset.source) timer = setTimeout(refresh, Number(main.dataset.refresh));
