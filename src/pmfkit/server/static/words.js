// How the page names items and counts, and what it says of a new model.

import { currentOpinions, isCurrent, ratingOf, state } from "./state.js";

export const label = (row) => row.title ?? row.item;
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const noun = () => (state.model.has_ratings ? "rating" : "pick");

// Each sentence is there only if the model in service reads some opinion otherwise than it was given.
export function news() {
  const { has_ratings, choices } = state.model;
  const given = currentOpinions().filter(({ rating }) => rating !== null);
  const picks = given.filter(({ scale }) => !scale);
  const ratings = given.filter(({ scale }) => scale);
  const absent = state.opinions.filter((opinion) => !isCurrent(opinion));

  const sentences = ["The server has a new model."];
  if (!has_ratings && ratings.length) {
    sentences.push("It takes picks: your high ratings count as picks, and the rest as not for you.");
  }
  if (has_ratings && picks.length) {
    sentences.push(`It takes ratings: your picks count as ${ratingOf(picks[0])}.`);
  }
  if (has_ratings && ratings.some((opinion) => ratingOf(opinion) !== opinion.rating)) {
    sentences.push(`Its ratings run from ${choices[0]} to ${choices.at(-1)}, and yours are shown on that scale.`);
  }
  if (absent.length) {
    const others = absent.length > 1 ? ` and ${counted(absent.length - 1, "other")}` : "";
    sentences.push(`It does not know ${label(absent[0])}${others}.`);
  }
  return sentences.join(" ");
}
