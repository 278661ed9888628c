// The item browser. Its state is the address. Text reaches the page only through textContent.
const PAGE = 20, BLOCKS = 6, KEPT_CHUNKS = 300;
const [section, filters, count, found, more, back] =
  ["items", "filters", "count", "found", "more", "back"].map(id => document.getElementById(id));
const chunks = [];
let want = {}, turn = 0, isLoaded = false, fault = "", isTyping = false, scrollBack = null;

async function unpack(packed) {
  const binary = atob(packed), bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return prepared(await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
}

// A file holds its chunks. `equipoise view` serves them one by one, and then an empty one.
async function* packedChunks() {
  for (const script of document.querySelectorAll('script[type="application/gzip"]')) yield script.textContent;
  for (let at = 0; section.dataset.served; at++) {
    const reply = await fetch(`items/${at}`), packed = await reply.text();
    if (!reply.ok) throw new Error(packed);
    if (!packed) return;
    yield packed;
  }
}

async function load() {
  let shownAt = -Infinity;
  try {
    for await (const packed of packedChunks()) {
      const chunk = await unpack(packed), isKept = chunks.length < KEPT_CHUNKS;
      chunks.push({interest: chunk.interest, open: isKept ? () => chunk : () => unpack(packed)});
      chunks.sort((first, second) => first.interest - second.interest);
      for (const [name, choices] of Object.entries(chunk.choices)) choices.forEach(choice => offer(name, choice));
      if (isKept && performance.now() > shownAt + 700) {
        await show();
        shownAt = performance.now();
      }
    }
  } catch (error) {
    fault = ` Not all items could be read: ${error.message}`;
  }
  isLoaded = true;
  await show();
}

const offered = new Set();

function offer(name, choice) {
  const list = filters.elements.namedItem(name), key = `${name} ${choice}`;
  if (offered.has(key) || !list?.options) return;
  offered.add(key);
  list.add(new Option(choice, choice), [...list.options].find(option => option.value > choice));
  list.parentElement.hidden = false;
}

function element(tag, text = "", ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

function pairList(pairs, texts) {
  return element("dl", "", ...pairs.map((text, at) => element(at % 2 ? "dd" : "dt", texts[text] || (at % 2 ? "" : "settings"))));
}

function unitCard([, arm, outcomes, , reply, prompt, facts], texts) {
  const outcome = element("small", texts[outcomes.at(-1)]);
  outcome.dataset.outcome = outcome.textContent;
  const card = element("div", "", element("b", texts[arm]), " ", outcome);
  const pictures = prompt.filter((text, at) => at % 2 && texts[prompt[at - 1]] === "image");  // They come first.
  card.append(...pictures.map(text => Object.assign(element("img", ""), {src: texts[text], alt: "A picture in the prompt"})));
  const said = prompt.slice(2 * pictures.length);
  if (said.length) card.append(element("details", "", element("summary", "Prompt"), pairList(said, texts)));
  card.append(element("pre", texts[reply]), pairList(facts, texts));
  card.className = "unit";
  return card;
}

function itemCard({item, units, texts}) {
  const link = linkTo(element("a", item.id), {...want, item: item.id});
  const notes = [...item.drift, ...item.category, ...item.won.slice(item.won.length > 1)].map(text => texts[text]).join(" · ");
  const card = element("article", "", element("h3", "", link, " ", element("small", notes)));
  if (item.asked !== undefined) card.append(classed(want.item ? "asked whole" : "asked", element("p", texts[item.asked])));
  if (item.fields.length) card.append(classed("fields", element("details", "", element("summary", "Fields"), pairList(item.fields, texts))));
  const blocks = new Map();
  for (const unit of units) blocks.set(unit[0], [...blocks.get(unit[0]) ?? [], unit]);
  const rows = some => some.flatMap(([title, members]) => [
    ...texts[title] ? [element("h4", texts[title])] : [],
    Object.assign(element("div", "", ...members.map(unit => unitCard(unit, texts))), {className: "arms"}),
    ...episodeFold(members, texts),
  ]);
  card.append(...rows([...blocks].slice(0, BLOCKS)));
  if (blocks.size > BLOCKS) {
    const rest = card.appendChild(element("button", `Show its other ${blocks.size - BLOCKS} rows`));
    rest.onclick = () => rest.replaceWith(element("div", "", ...rows([...blocks].slice(BLOCKS))));
  }
  return card;
}

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const pageSize = () => Math.max(parseInt(want.shown) || 0, PAGE);

// An open item is shown whole, whatever the filters of the list that it was opened from.
async function matches(isCurrent) {
  const query = queryOf(want.search ?? ""), size = pageSize(), ranks = Object.keys(Rank).map(() => []);
  let items = 0, units = 0;
  for (const {open} of [...chunks]) {
    const chunk = await open();
    if (!isCurrent()) return null;
    const take = (item, left, rank) => {
      items += 1;
      units += left.length;
      if (ranks[rank].length < size) ranks[rank].push({item, units: left, texts: chunk.texts});
    };
    if (want.item) chunk.items.filter(item => item.id === want.item).forEach(item => take(item, item.units, Rank.id));
    else search(chunk, want, query, take, rank => ranks[rank].length >= size);
  }
  return {items, units, first: ranks.flat().slice(0, size)};
}

async function show() {
  const mine = ++turn;
  found.ariaBusy = "true";
  const result = await matches(() => mine === turn);
  if (!result) return;
  const {items, units, first} = result, listed = JSON.stringify([want, first.map(({item}) => item.id)]);
  // While more items arrive, a list that has not changed keeps its open folds.
  if (found.listed !== listed) found.replaceChildren(...first.map(itemCard));
  found.listed = listed;
  const rest = !isLoaded ? " so far. Reading the rest…" : items > first.length ? `. The first ${first.length} items are shown.` : ".";
  count.value = `${counted(units, "unit")} in ${counted(items, "item")}${rest}${fault}`;
  more.hidden = items <= first.length;
  back.hidden = !want.item;
  linkTo(back, {...want, item: ""});
  found.ariaBusy = String(!isLoaded);
  if (scrollBack !== null && (first.length || isLoaded)) {
    scrollBack === "top" ? section.scrollIntoView() : scrollTo(0, scrollBack);
    scrollBack = null;
  }
}

const addressOf = state => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value)).toString() || "items"}`;

function linkTo(link, state) {
  link.href = addressOf(state);
  link.onclick = event => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    scrollBack = "top";
    go(state);
  };
  return link;
}

// Each change is a step that Back undoes. The letters of one search are one step.
function go(state, inPlace = false) {
  history.replaceState({want, top: scrollY}, "");
  history[inPlace ? "replaceState" : "pushState"]({want: state}, "", addressOf(state));
  isTyping = false;
  adopt(state);
}

function adopt(state) {
  want = state;
  for (const field of filters.querySelectorAll("[name]")) {
    if (want[field.name]) offer(field.name, want[field.name]);
    if (field.value !== (want[field.name] ?? "")) field.value = want[field.name] ?? "";
  }
  show();
}

// A link to another section of the page leaves the list as it is.
function followAddress() {
  const isList = location.hash.includes("=");
  const state = isList ? Object.fromEntries(new URLSearchParams(location.hash.slice(1))) : history.state?.want ?? want;
  scrollBack = history.state?.top ?? (isList ? "top" : null);
  history.replaceState({want: state}, "");
  isTyping = false;
  adopt(state);
}

if (filters) {
  filters.onsubmit = event => event.preventDefault();
  filters.oninput = ({target}) => {
    go(Object.fromEntries(new FormData(filters)), isTyping && target.name === "search");
    isTyping = target.name === "search";
  };
  filters.querySelector("button").onclick = () => go({});
  more.onclick = () => go({...want, shown: String(pageSize() + 5 * PAGE)}, true);
  onpopstate = followAddress;
  followAddress();
  addEventListener("DOMContentLoaded", load);
}
onbeforeprint = () => document.querySelectorAll("#record details").forEach(folded => folded.open = true);
