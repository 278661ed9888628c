// Transcripts in the item browser. episodes.py says what an episode holds. Within a chunk, equal texts have one number.

function classed(name, made) {
  made.className = name;
  return made;
}

const same = (first, second) => JSON.stringify(first) === JSON.stringify(second);
const episodeLines = ([opening, steps, , end]) => [opening, ...steps, end].flat();

function lineList(lines, texts) {
  return element("div", "", ...lines.map(([kind, label, text]) =>
    classed(`line ${kind}`, element("div", "", element("small", texts[label]), element("pre", texts[text])))));
}

// How many steps the episodes take alike before they part.
function sharedSteps(episodes) {
  const [first, last] = [episodes[0][1], episodes.at(-1)[1]];
  const parting = first.findIndex((step, at) => !same(step, last[at]));
  return parting < 0 ? first.length : parting;
}

// One or two units' episodes. What they share stands once, and the rest in a column for each.
function transcript(units, texts) {
  const arms = units.map(unit => texts[unit[1]]), episodes = units.map(unit => unit[7]);
  const named = (side, words) => [units.length > 1 ? arms[side] : "", words].filter(Boolean).join(": ");
  const row = (title, sides, isShared, costs = []) => {
    const column = (notes, lines) => element("div", "", element("h5", [title, ...notes].filter(Boolean).join(" · ")), lineList(lines, texts));
    const columns = isShared
      ? [column(costs.map((cost, side) => named(side, cost)), sides[0])]
      : sides.map((lines, side) => lines ? column([named(side, costs[side])], lines) : element("div"));
    return classed(isShared ? "step" : "step apart", element("div", "", ...columns));
  };
  const edge = (title, sides) => sides.some(lines => lines.length) ? [row(title, sides, same(sides[0], sides.at(-1)))] : [];
  const shared = sharedSteps(episodes), length = Math.max(...episodes.map(([, steps]) => steps.length));
  const steps = Array.from({length}, (_, at) =>
    row(`Step ${at + 1}`, episodes.map(([, own]) => own[at]), at < shared, episodes.map(([, , costs]) => costs[at])));
  const start = [...edge("Opening", episodes.map(([opening]) => opening)), ...steps.slice(0, shared)];
  const end = edge("End", episodes.map(episode => episode[3]));
  if (units.length < 2) return [...start, ...end];
  if (shared === length) return [element("p", `${arms.join(" and ")} take the same steps.`), ...start, ...end];
  const before = shared ? `The opening, and the ${counted(shared, "step")} that they share` : "The opening";
  return [
    element("details", "", element("summary", before), ...start),
    classed("parting", element("p", `${arms.join(" and ")} part at step ${shared + 1}.`)),
    ...steps.slice(shared), ...end,
  ];
}

// The fold under a row of units. Its steps are drawn only when it is opened.
function episodeFold(members, texts) {
  const units = members.filter(unit => unit[7]);
  if (!units.length) return [];
  const title = units.length > 1 ? "Episodes, side by side" : `Episode of ${texts[units[0][1]]}, ${counted(units[0][7][1].length, "step")}`;
  const fold = classed("episodes", element("details", "", element("summary", title))), body = element("div");
  const choices = units.slice(0, 2).map((_, side) => {
    const choice = element("select", "", ...units.map(unit => element("option", texts[unit[1]])));
    return Object.assign(choice, {selectedIndex: side, ariaLabel: side ? "Right arm" : "Left arm"});
  });
  const draw = () => body.replaceChildren(...transcript([...new Set(choices.map(choice => units[choice.selectedIndex]))], texts));
  if (units.length > 1) fold.append(classed("controls", element("div", "", choices[0], "beside", choices[1])));
  fold.append(body);
  fold.ontoggle = fold.onchange = draw;
  return [fold];
}

