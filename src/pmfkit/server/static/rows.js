// The rows of the page's lists. Ids and titles go in only as text nodes and attribute values, never as markup.

import { isLiked, opinionOf, ratingOf, state } from "./state.js";
import { label } from "./words.js";

export const REASONS = 2;

export function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const short = (rating) => String(Number(rating.toPrecision(6)));
const span = () => state.model.choices.at(-1) - state.model.choices[0] || 1;
const decimals = () => Math.min(Math.max(0, 1 - Math.floor(Math.log10(span() / 2))), 20);
const fixed = (rating, more = 0) => rating.toFixed(decimals() + more);

function button(className, text, onclick, pressed) {
  const node = Object.assign(element("button", className, text), { onclick, tabIndex: -1 });
  if (pressed !== undefined) node.setAttribute("aria-pressed", pressed);
  return node;
}

// One tab stop for each item. Arrows move among its buttons, and pressing the chosen one takes the opinion back.
function controls(row, { rate, remove, showSimilar, removable }) {
  const { choices, has_ratings } = state.model;
  const opinion = opinionOf(row.item);
  const given = opinion && ratingOf(opinion);
  const choice = (className, text, rating) =>
    button(className, text, () => (rating === given ? remove(opinion) : rate(row, rating)), rating === given);
  const ratings = choices.map((rating) => choice("", has_ratings ? short(rating) : "Pick", rating));
  const others = [choice("plain", "Not for me", null), button("plain", "Similar", () => showSimilar(row))];
  if (removable) others.push(button("plain", "Remove", () => remove(opinion)));
  const buttons = [...ratings, ...others];
  (ratings[choices.indexOf(given)] ?? ratings.at(-1)).tabIndex = 0;

  const rater = element("div", "rater", ...ratings);
  rater.style.setProperty("--columns", choices.length > 6 ? Math.ceil(choices.length / 2) : choices.length);
  const group = element("div", "controls", rater, element("div", "others", ...others));
  group.setAttribute("role", "toolbar");
  group.setAttribute("aria-label", `${has_ratings ? "Rate" : "Pick"} ${label(row)}`);
  group.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) buttons[buttons.indexOf(event.target) + step]?.focus();
  };
  return group;
}

// A row can hold the focus, and `data-item` lets the focus find it again once its list is drawn anew.
function listItem(row, ...details) {
  const node = Object.assign(element("li", "", element("bdi", "title", label(row)), ...details), { tabIndex: -1 });
  node.dataset.item = JSON.stringify([row.item, label(row)]);
  return node;
}

export const entry = (row, actions, ...details) => listItem(row, ...details, controls(row, actions));

// Its id may be another item's in this model, so it can be neither rated nor followed.
export function absentEntry(opinion, { remove }) {
  const removal = Object.assign(button("plain", "Remove", () => remove(opinion)), { tabIndex: 0, ariaLabel: `Remove ${label(opinion)}` });
  const node = listItem(opinion, removal, element("p", "hint", "Not in this model, so it does not count."));
  node.classList.add("absent");
  return node;
}

export function interval(row) {
  if (!state.model.has_ratings) return "";
  const place = (rating) => Math.min(Math.max((rating - state.model.choices[0]) / span(), 0), 1) * 100;
  const band = element("span", "band");
  const dot = element("span", "dot");
  Object.assign(band.style, { left: `${place(row.low)}%`, right: `${100 - place(row.high)}%` });
  dot.style.left = `${place(row.prediction)}%`;
  return element(
    "div",
    "interval",
    element("strong", "", fixed(row.prediction)),
    element("span", "track", band, dot),
    element("span", "hint", `${fixed(row.low)} to ${fixed(row.high)}`),
  );
}

// A list by relevance has its own reasons. One by rating has effects, of which a reason is a liked item's, upward.
export function reasons({ reasons = [], reason_titles = reasons, because }) {
  const liked = reason_titles.flatMap((title, place) => [place ? " and " : "", element("bdi", "", title)]);
  const lines = liked.length ? [element("p", "", `Because you ${state.model.has_ratings ? "liked" : "picked"} `, ...liked)] : [];
  for (const { rating, effect, rated_item, rated_title } of because) {
    if (!isLiked(rating) || fixed(effect, 1) <= 0) continue;
    const title = element("bdi", "", rated_title ?? rated_item);
    lines.push(element("p", "", element("b", "", `+${fixed(effect, 1)}`), ` from your ${short(rating)} for `, title));
  }
  return element("div", "reasons", ...lines.slice(0, REASONS));
}
