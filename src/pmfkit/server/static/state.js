// All that the page knows of its visitor and its model. It is kept for the tab, and the server stores none of it.

const KEY = `pmfkit ${location.pathname}`;

export const MATCHES = 6;

export const state = {
  token: "",
  model: null, // The answer from /info, with the model's `tag`.
  opinions: [], // The latest first: each a remembered item with its `rating` and `scale`. A null rating is "not for me".
  cleared: [], // The opinions that "Undo" would bring back.
  // For the list, under the names that /recommend_for takes. A visitor rates from memory, in no order of time.
  options: { by: "relevance", novelty: 0.9, recency: false },
  query: "",
  matches: MATCHES,
  hasNews: false, // Whether the model has changed since the visitor last dismissed that news.
  ...stored(),
};

function stored() {
  try {
    return JSON.parse(sessionStorage.getItem(KEY));
  } catch {
    return null; // The browser may forbid storage.
  }
}

export function change(fields) {
  Object.assign(state, fields);
  try {
    sessionStorage.setItem(KEY, JSON.stringify(state));
  } catch {
    // Then the state lasts until a reload.
  }
}

// The lowest and highest rating, or null for a model of implicit feedback.
const scaleOf = (model) => (model.has_ratings ? [model.choices[0], model.choices.at(-1)] : null);

// An id means something only to one model, so a remembered item carries that model's tag.
export const remembered = ({ item, title }) => ({ item, title, tag: state.model.tag });
export const isCurrent = ({ tag }) => tag === state.model.tag;

// A remembered item passes to the model in service if its id has the same title there. `titles` is from `askTitles`.
export function carried(old, titles) {
  const title = titles.get(old.item);
  const isSameItem = titles.has(old.item) && (isCurrent(old) || (title ?? null) === (old.title ?? null));
  return isSameItem ? { ...old, ...remembered({ item: old.item, title }) } : old;
}

export const currentOpinions = () => state.opinions.filter(isCurrent);
export const opinionOf = (item) => currentOpinions().find((opinion) => opinion.item === item);

export function opine(row, rating) {
  const opinion = { ...remembered(row), rating, scale: scaleOf(state.model) };
  const place = state.opinions.indexOf(opinionOf(row.item));
  change({ opinions: place < 0 ? [opinion, ...state.opinions] : state.opinions.with(place, opinion), cleared: [] });
}

export function takeBack(opinion) {
  change({ opinions: state.opinions.filter((other) => other !== opinion) });
}

// An opinion keeps the scale that it was given on, and is read in the terms of whichever model is in service.
export function ratingOf({ rating, scale }) {
  if (rating === null) return null;
  const now = scaleOf(state.model);
  const share = scale && scale[1] > scale[0] ? (rating - scale[0]) / (scale[1] - scale[0]) : 1;
  if (!now) return share > 0.5 ? 1 : null;
  const target = scale && alike(scale, now) ? rating : now[0] + share * (now[1] - now[0]);
  return state.model.choices.reduce((best, choice) => (Math.abs(choice - target) < Math.abs(best - target) ? choice : best));
}

export const isLiked = (rating) => rating !== null && (!state.model.has_ratings || rating >= state.model.mean_rating);

// A refit may move the ends a little, as from 1 to 0.5, and a 4 is still a 4.
const alike = (before, now) => before.every((end, side) => Math.abs(end - now[side]) <= (now[1] - now[0]) / 4);

export function takeUp(model, titles) {
  const isReplacement = state.model !== null && state.model.tag !== model.tag;
  const options = model.has_ratings ? state.options : { ...state.options, by: "relevance" };
  change({ model, options, hasNews: state.hasNews || isReplacement });
  const carry = (opinions) => opinions.map((opinion) => carried(opinion, titles));
  change({ opinions: carry(state.opinions), cleared: carry(state.cleared) });
}
