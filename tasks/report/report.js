// The item browser. items.py says what the chunks hold. Text reaches the page only through textContent.
const PAGE = 20, BLOCKS = 6, KEPT_CHUNKS = 100;
const [filters, count, found, more] = ["filters", "count", "found", "more"].map(id => document.getElementById(id));
const packed = [...document.querySelectorAll('script[type="application/gzip"]')];
const kept = [];
let shown = PAGE, turn = 0;

async function unpack(script) {
  const binary = atob(script.textContent), bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const chunkAt = at => at < KEPT_CHUNKS ? kept[at] ??= unpack(packed[at]) : unpack(packed[at]);

function element(tag, text = "", ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

function wanted() {
  const given = [...new FormData(filters)].filter(([, value]) => value);
  return Object.fromEntries(given.map(([name, value]) => [name, name === "search" ? value.trim().toLowerCase() : JSON.parse(value)]));
}

// The units of an item that the filters leave. A word found in any of them keeps them all, to compare.
function unitsLeft(item, texts, holdsWord, want) {
  if (want.item && item.id !== want.item) return [];
  if (["category", "won"].some(name => want[name] && !item[name].includes(want[name]))) return [];
  const units = item.units.filter(([, arm, outcomes, cause]) =>
    (!want.arm || texts[arm] === want.arm) &&
    (!want.cause || texts[cause] === want.cause) &&
    (!want.outcome || outcomes.some(outcome => texts[outcome] === want.outcome)));
  if (!want.search || item.id.toLowerCase().includes(want.search)) return units;
  const inPairs = pairs => pairs.some((text, at) => at % 2 && holdsWord[text] && !texts[text].startsWith("data:image/"));
  const inEpisode = episode => episode && episodeLines(episode).some(([, label, text]) => holdsWord[label] || holdsWord[text]);
  const holds = ([, , , , reply, prompt, facts, episode]) => holdsWord[reply] || inPairs(prompt) || inPairs(facts) || inEpisode(episode);
  return units.some(holds) ? units : [];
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
  const link = element("a", item.id);
  link.href = "#item=" + encodeURIComponent(JSON.stringify(item.id).slice(1, -1));
  const notes = [...item.category, ...item.won.slice(item.won.length > 1)].join(" · ");
  const asked = units[0][5].findLast((text, at, prompt) => at % 2 && texts[prompt[at - 1]]);
  const card = element("article", "", element("h3", "", link, " ", element("small", notes)));
  if (asked !== undefined) card.append(Object.assign(element("p", texts[asked].slice(0, 600)), {className: "asked"}));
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

async function filter() {
  const mine = ++turn, want = wanted(), first = [];
  let items = 0, units = 0;
  found.ariaBusy = "true";
  count.value = "Searching…";
  for (let at = 0; at < packed.length; at++) {
    const {texts, items: all} = await chunkAt(at);
    if (mine !== turn) return;
    const holdsWord = want.search && texts.map(text => text.toLowerCase().includes(want.search));
    for (const item of all) {
      const left = unitsLeft(item, texts, holdsWord, want);
      if (!left.length) continue;
      items += 1;
      units += left.length;
      if (item.id.toLowerCase() === want.search) first.unshift({item, units: left, texts});
      else if (first.length < shown) first.push({item, units: left, texts});
    }
    if (at === 0 || at === packed.length - 1) found.replaceChildren(...first.map(itemCard));
  }
  count.value = `${counted(units, "unit")} in ${counted(items, "item")}` + (items > first.length ? `. The first ${first.length} items are shown.` : ".");
  more.hidden = items <= first.length;
  found.ariaBusy = "false";
}

function refilter(item = "") {
  filters.elements.namedItem("item").value = item;
  shown = PAGE;
  filter();
}

function followLink() {
  if (!location.hash.startsWith("#item=")) return false;
  filters.reset();
  refilter(`"${decodeURIComponent(location.hash.slice("#item=".length))}"`);
  document.getElementById("items").scrollIntoView();
  return true;
}

function leaveLink() {
  if (location.hash.startsWith("#item=")) history.replaceState(null, "", "#items");
  refilter();
}

if (filters) {
  filters.onsubmit = event => event.preventDefault();
  filters.oninput = leaveLink;
  filters.querySelector("button").onclick = () => { filters.reset(); leaveLink(); };
  more.onclick = () => { shown += 5 * PAGE; filter(); };
  onhashchange = followLink;
  followLink() || filter();
}
onbeforeprint = () => document.querySelectorAll("#record details").forEach(folded => folded.open = true);
