// Finds the items of a chunk. items.py says what a chunk holds. Case, accents, apostrophes and word order do not count.

const fold = text => /^[\0-\x7f]*$/.test(text)
  ? text.toLowerCase().replaceAll("'", "")
  : text.replace(/['‘’ʼ´]/g, "").normalize("NFKD").toLowerCase().replace(/[\p{M}\p{Cf}]/gu, "").replaceAll("ς", "σ");
const LETTER = /[\p{L}\p{N}]/u, BETWEEN_WORDS = /[^\p{L}\p{N}]+/u;
const Rank = {id: 0, wholeField: 1, phrase: 2, wholeWords: 3, other: 4};

// Names the parts of a chunk's items, and lists the texts in which each is searched for.
function prepared(chunk) {
  const {texts} = chunk, values = pairs => pairs.filter((text, at) => at % 2 && !["", "image"].includes(texts[pairs[at - 1]]));
  chunk.items = chunk.items.map(([id, category, won, drift, fields, units]) => {
    const asked = values(units[0][5]).at(-1), own = fields.filter((_, at) => at % 2);
    own.push(texts.push(id) - 1, ...asked === undefined ? [] : [asked]);
    return {id, category, won, drift, fields, units, asked, own};
  });
  chunk.folded = texts.map(text => text.startsWith("data:image/") ? "" : fold(text));
  return chunk;
}

function anyText(item, units, texts, holds) {
  const inPairs = pairs => {
    for (let at = 1; at < pairs.length; at += 2) if (texts[pairs[at - 1]] && holds(pairs[at])) return true;
    return false;
  };
  return item.own.some(holds) || units.some(unit => holds(unit[4]) || inPairs(unit[5]) || inPairs(unit[6])
    || unit[7] && episodeLines(unit[7]).some(([, label, text]) => holds(label) || holds(text)));
}

function queryOf(typed) {
  // A line that is pasted from a JSON file has its escapes spelled out.
  const whole = fold(typed.replace(/\\u([0-9a-f]{4})/gi, (_, code) => String.fromCharCode(parseInt(code, 16)))).trim();
  const wordsIn = text => text.split(BETWEEN_WORDS).filter(Boolean);
  const words = wordsIn(whole.replace(/\\[nrt]/g, " ")), marks = whole.split(/\s+/).filter(Boolean);
  return {
    whole,
    words: [...new Set(words.length ? words : marks)].sort((first, second) => second.length - first.length),
    isWhole: text => text === whole || text.length < 2 * whole.length && wordsIn(text).join() === words.join(),
    phrase: new RegExp(`(?<!${LETTER.source})${words.slice(0, 200).join(BETWEEN_WORDS.source)}(?!${LETTER.source})`, "u"),
  };
}

function hasWord(text, word) {
  for (let at = text.indexOf(word); at >= 0; at = text.indexOf(word, at + 1))
    if (!LETTER.test(text[at - 1] ?? "") && !LETTER.test(text[at + word.length] ?? "")) return true;
  return false;
}

// Calls `take` with each item that is wanted, the units that the filters leave, and its rank. `isFull` spares the
// ranking of items that would not be shown. The words may be in any of those units, and keep them all, to compare.
function search({items, texts, folded}, want, query, take, isFull) {
  const remembered = test => {
    const known = new Uint8Array(texts.length);
    return text => (known[text] ||= test(folded[text]) ? 1 : 2) === 1;
  };
  const parts = query.words.map(word => remembered(text => text.includes(word)));
  const wholes = query.words.map(word => remembered(text => hasWord(text, word)));
  const phrase = remembered(text => query.phrase.test(text));
  const [category, won, drift, arm, seat, outcome, cause] =
    ["category", "won", "drift", "arm", "seat", "outcome", "cause"].map(name => want[name] ? texts.indexOf(want[name]) : null);
  const isLeft = unit => (arm ?? unit[1]) === unit[1] && (seat ?? unit[8]) === unit[8] && (cause ?? unit[3]) === unit[3]
    && (outcome === null || unit[2].includes(outcome));
  const lacks = (labels, label) => label !== null && !labels.includes(label);
  for (const item of items) {
    if (lacks(item.category, category) || lacks(item.won, won) || lacks(item.drift, drift)) continue;
    const units = item.units.filter(isLeft), holds = test => anyText(item, units, texts, test);
    if (!units.length || !parts.every(holds)) continue;
    take(item, units,
      !parts.length ? Rank.other
      : folded[item.own[item.fields.length / 2]] === query.whole ? Rank.id
      : !isFull(Rank.wholeField) && item.own.some(text => query.isWhole(folded[text])) ? Rank.wholeField
      : isFull(Rank.phrase) || !wholes.every(holds) ? Rank.other
      : holds(phrase) ? Rank.phrase : Rank.wholeWords);
  }
}

