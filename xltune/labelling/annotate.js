// Texts and labels are only ever assigned to textContent, so markup in them stays text.
const element = (id) => document.getElementById(id);
const KEYS = 9;
const tab = (sessionStorage.tab ??= crypto.randomUUID());

let view = null; // what the server last said
let picked = null; // the labels so far, while several are being given
let active = 0; // the place of the search result that Enter takes
let isBusy = false;
let changes = 0; // a poll that was under way during a change is out of date
let isUnreachable = false;

function make(tag, textContent, className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

function say(message) {
  Object.assign(element("notice"), { textContent: message, hidden: !message });
}

async function post(path, body = {}) {
  const response = await fetch(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ tab, ...body }),
  });
  return { ok: response.ok, content: await response.json() };
}

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[_\s]+/g, " ").trim().toLowerCase();

// The likeliest labels, or those that match the search. A search that is no label can be added as one.
function choices() {
  const typed = element("search").value.trim();
  if (!typed) return [...new Set([...view.question.likeliest, ...(picked ?? [])])].map((name) => ({ name }));
  const wanted = plain(typed);
  const has = (text) => wanted.split(" ").every((word) => plain(text).includes(word));
  const rank = ([name, about]) =>
    [plain(name) === wanted, plain(name).startsWith(wanted), has(name), has(`${name} ${about}`)].indexOf(true);
  const found = view.labels.filter((label) => rank(label) >= 0).sort((a, b) => rank(a) - rank(b));
  const isNew = !found.some(([name]) => name.toLowerCase() === typed.toLowerCase());
  return [...found.slice(0, KEYS).map(([name]) => ({ name })), ...(isNew ? [{ name: typed, isNew }] : [])];
}

function drawChoices() {
  const descriptions = new Map(view.labels);
  const isSearching = Boolean(element("search").value.trim());
  const buttons = (view.question ? choices() : []).map(({ name, isNew }, place) => {
    const button = make("button", "", isSearching && place === active ? "active" : "");
    if (!isSearching && place < KEYS) button.append(make("kbd", place + 1));
    if (isNew) button.append(make("span", "Add the label", "aside"));
    button.append(make("bdi", name));
    if (view.question.current.includes(name)) button.append(make("span", "its label now", "aside"));
    if (descriptions.get(name)) button.append(make("bdi", descriptions.get(name), "aside"));
    if (picked) button.setAttribute("aria-pressed", picked.has(name));
    button.onclick = () => choose(name);
    return button;
  });
  const focused = [...element("choices").children].indexOf(document.activeElement);
  element("choices").replaceChildren(...buttons);
  buttons[focused]?.focus();
  element("several").setAttribute("aria-pressed", Boolean(picked));
  Object.assign(element("save"), { hidden: !picked, disabled: !picked?.size });
}

function show(next) {
  const isSame = view && view.question?.key === next.question?.key && view.is_done === next.is_done;
  view = next;
  element("answered").textContent = `${view.answered.toLocaleString("en")} saved`;
  element("status").textContent = view.status.join("\n");
  element("undo").disabled = !view.can_undo;
  if (isSame) return;
  const waiting = view.is_done ? "No text is left. Press Finish." : "Choosing the next text...";
  Object.assign(element("text"), { textContent: view.question?.text ?? waiting, scrollTop: 0 });
  element("cut").hidden = !view.question?.is_cut;
  for (const id of ["search", "several", "skip"]) element(id).disabled = !view.question;
  element("search").value = "";
  element("search").blur();
  picked = null;
  drawChoices();
}

// The next text shows only once the server has the change on disk.
async function change(path, body) {
  if (isBusy) return;
  isBusy = true;
  changes += 1;
  try {
    const { ok, content } = await post(path, body);
    say(ok ? "" : content.detail);
    if (ok) show(content);
  } catch {
    say("xltune does not answer, so that was not saved. All earlier answers are. Start it again.");
  }
  isBusy = false;
}

const answer = (labels) => view?.question && change("answer", { key: view.question.key, labels });

function choose(name) {
  if (!picked) return answer([name]);
  if (!picked.delete(name)) picked.add(name);
  element("search").value = "";
  element("search").blur();
  drawChoices();
}

async function poll() {
  const before = changes;
  try {
    const { ok, content } = isBusy ? {} : await post("next");
    if (content && before === changes && !element("work").hidden) {
      if (ok) show(content);
      if (!ok || isUnreachable) say(ok ? "" : content.detail);
      isUnreachable = !ok;
    }
  } catch {
    if (!element("work").hidden) say("xltune does not answer. All answers so far are saved. Start it again to go on.");
    isUnreachable = true;
  }
  if (!element("work").hidden) setTimeout(poll, view && !view.question && !view.is_done ? 100 : 1000);
}

element("skip").onclick = () => answer([]);
element("undo").onclick = () => change("undo");
element("save").onclick = () => answer([...picked]);
element("several").onclick = () => {
  picked = picked ? null : new Set();
  element("several").blur();
  drawChoices();
};
element("finish").onclick = async () => {
  element("work").hidden = true;
  say("All answers are saved. You can close this tab: xltune goes on in the terminal.");
  await post("finish").catch(() => {});
};

element("search").oninput = () => {
  active = 0;
  drawChoices();
};
element("search").onkeydown = (event) => {
  if (event.isComposing) return;
  const found = element("search").value.trim() ? choices() : [];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Enter" && found.length) choose(found[active].name);
  else if (step && found.length) active = (active + step + found.length) % found.length;
  else if (event.key === "Escape") Object.assign(element("search"), { value: "" }).blur();
  else return;
  event.preventDefault();
  drawChoices();
};

// A key counts by its letter, or else by its place, so that it works on any keyboard layout.
document.onkeydown = (event) => {
  const isTyping = event.target === element("search");
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey || element("work").hidden) return;
  const byPlace = event.code.replace(/^(Key|Digit)/, "").replace("Slash", "/");
  const key = (/^[a-z0-9/]$/i.test(event.key) || event.key.length > 1 ? event.key : byPlace).toLowerCase();
  const isOnAction = event.target.closest(".actions");
  const target = { m: "several", s: "skip", u: "undo", enter: picked && !isOnAction && "save" }[key];
  if (/^[1-9]$/.test(key)) element("choices").children[key - 1]?.click();
  else if (key === "/") element("search").focus();
  else if (target) element(target).click();
  else return;
  event.preventDefault();
};

poll();
