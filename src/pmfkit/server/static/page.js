// What each panel asks and shows, and what the visitor's actions change.

import { ask, askModel, askTitles, Locked, LONGEST_LIST } from "./api.js";
import "./focus.js";
import { Panel } from "./panel.js";
import "./presses.js";
import { absentEntry, entry, interval, REASONS, reasons } from "./rows.js";
import { carried, change, currentOpinions, isCurrent, isLiked, MATCHES, opine, ratingOf, remembered, state, takeBack, takeUp } from "./state.js";
import { counted, label, news, noun } from "./words.js";

const MORE_MATCHES = 20;
const MOST_MATCHES = LONGEST_LIST - 1; // The last match only shows that there are more.
const EFFECTS = 10; // The largest, of which only some speak for an item.
const SETTLE_MS = 250;

const $ = (id) => document.getElementById(id);
const fill = (list, entries) => list.replaceChildren(...entries);
const actions = { rate, remove, showSimilar };

// The dialog is an entry in the tab's history, so that Back closes it. The entry holds the item that it is about.
const similarTo = () => history.state?.similarTo;

const about = new Panel($("top"), {
  interrupt,
  async load(signal) {
    const model = await askModel(signal);
    const items = [...state.opinions, ...state.cleared, similarTo() ?? []].flat().map(({ item }) => item);
    return { model, titles: await askTitles(items, signal, model) };
  },
  draw: start,
});

const matches = new Panel($("find"), {
  interrupt,
  async load(signal) {
    const [q, n] = [state.query.trim(), state.matches];
    return { q, n, ...(await ask(`search?${new URLSearchParams({ q, n: n + 1 })}`, undefined, signal)) };
  },
  draw({ q, n, items }) {
    $("found").textContent = !q ? "The most popular" : items.length ? "Best matches" : "No title has those words.";
    const shownBefore = $("matches").children.length;
    fill($("matches"), items.slice(0, n).map((row) => entry(row, actions)));
    // The button has moved past the new rows, so whoever pressed it goes on from the first of them.
    if (document.activeElement === $("more")) $("matches").children[shownBefore]?.focus({ preventScroll: true });
    $("more").hidden = items.length <= n || n === MOST_MATCHES;
  },
});

const results = new Panel($("results"), {
  interrupt,
  async load(signal) {
    // A list, since an object would put numeric ids in their own order.
    const given = currentOpinions().toReversed().map((opinion) => ({ item: opinion.item, rating: ratingOf(opinion) }));
    const rated = given.filter(({ rating }) => rating !== null);
    const ratings = state.model.has_ratings ? rated : rated.map(({ item }) => item);
    const exclude = given.filter(({ rating }) => rating === null).map(({ item }) => item);
    const { by } = state.options;
    const options = by === "rating" ? { by, explain: EFFECTS } : { ...state.options, reasons: REASONS };
    return { ...(await ask("recommend_for", { ratings, exclude, ...options }, signal)), basis: rated };
  },
  draw({ items, basis }) {
    const advice = basis.some(({ rating }) => isLiked(rating)) ? "" : " Rate one higher, to show what you like.";
    const source = basis.length ? `From your ${counted(basis.length, noun())}.${advice}` : "For anyone, until you give it a start.";
    const legend = state.model.has_ratings ? " The dot is your predicted rating, and the band its 90% interval." : "";
    $("basis").textContent = items.length ? source + legend : "There is nothing left to recommend.";
    $("peek").textContent = basis.length && items.length ? `For you: ${label(items[0])}` : "Recommended";
    fill($("list"), items.map((row) => entry(row, actions, interval(row), reasons(row))));
  },
});

const similar = new Panel($("similar"), {
  interrupt,
  load: (signal) => ask(`similar?${new URLSearchParams({ item: similarTo().item })}`, undefined, signal),
  draw: ({ items }) => fill($("neighbors"), items.map((row) => entry({ item: row.neighbor, title: row.neighbor_title }, actions))),
});

const panels = [matches, results, similar];

function drawOpinions() {
  const { opinions, cleared, hasNews } = state;
  const row = (opinion) => (isCurrent(opinion) ? entry(opinion, { ...actions, removable: true }) : absentEntry(opinion, actions));
  fill($("rated"), opinions.map(row));
  $("mine").hidden = $("to-mine").hidden = !opinions.length && !cleared.length;
  $("to-mine").textContent = `Yours (${opinions.length})`;
  $("clear").textContent = cleared.length ? "Undo" : "Clear all";
  $("cleared").textContent = cleared.length ? `Cleared ${counted(cleared.length, "item")}.` : "";
  $("news").hidden = !hasNews;
  $("news-text").textContent = hasNews ? news() : "";
}

function drawOptions() {
  const { by, novelty, recency } = state.options;
  Object.assign($("by"), { value: by, hidden: !state.model.has_ratings });
  $("steering").hidden = by === "rating";
  $("novelty").value = novelty;
  $("timely").hidden = !state.model.has_recency;
  $("recency").checked = recency;
  $("recency-hint").hidden = !recency;
  $("recency-hint").textContent = `It goes by when an item was chosen, not by its age. The order of your ${noun()}s counts too.`;
}

function start({ model, titles }) {
  const isNew = model.tag !== state.model?.tag;
  takeUp(model, titles);
  if (similarTo()) history.replaceState({ similarTo: carried(similarTo(), titles) }, "");
  $("about").textContent = `${counted(model.ratings, noun())} by ${counted(model.users, "user")} of ${counted(model.items, "item")}`;
  $("find-heading").textContent = model.has_ratings ? "Rate a few that you know" : "Pick a few that you like";
  $("mine-heading").textContent = `Your ${noun()}s`;
  drawOptions();
  $("search").value = state.query;
  $("unlock").hidden = true;
  if ($("main").hidden) {
    $("main").hidden = false;
    $("search").focus({ preventScroll: true });
  }
  if (isNew) panels.forEach((panel) => panel.clear());
  drawOpinions();
  matches.refresh();
  results.refresh();
  drawSimilar();
}

function interrupt(error) {
  panels.forEach((panel) => panel.stop());
  if (error instanceof Locked) {
    $("similar").close();
    $("main").hidden = true;
    $("unlock").hidden = false;
    $("refused").textContent = error.message;
    $("token").select();
    $("token").focus();
  } else {
    setTimeout(() => about.refresh(), SETTLE_MS); // Workers take a new model up one by one.
  }
}

function opinionsChanged() {
  panels.forEach((panel) => panel.redraw());
  drawOpinions();
  results.refresh();
}

function rate(row, rating) {
  opine(row, rating);
  opinionsChanged();
}

function remove(opinion) {
  takeBack(opinion);
  opinionsChanged();
}

// However many neighbors the visitor follows, the dialog is one step of history.
function showSimilar(row) {
  if (!$("similar").open) {
    // Going back to an address with a fragment would scroll to that section, and take the focus away.
    history.replaceState(null, "", location.pathname + location.search);
    history.pushState(null, "");
  }
  history.replaceState({ similarTo: remembered(row) }, "");
  drawSimilar();
}

function drawSimilar() {
  if ($("main").hidden || !similarTo() || !isCurrent(similarTo())) {
    $("similar").close();
    return;
  }
  $("similar-to").textContent = label(similarTo());
  similar.clear();
  if (!$("similar").open) $("similar").showModal();
  $("close").focus();
  similar.refresh();
}

$("search").oninput = () => {
  change({ query: $("search").value, matches: MATCHES });
  matches.refresh();
};
$("more").onclick = () => {
  change({ matches: Math.min(state.matches + MORE_MATCHES, MOST_MATCHES) });
  matches.refresh();
};
$("by").onchange = $("novelty").oninput = $("recency").onchange = () => {
  change({ options: { by: $("by").value, novelty: $("novelty").valueAsNumber, recency: $("recency").checked } });
  drawOptions();
  results.refresh();
};
$("clear").onclick = () => {
  change({ opinions: state.cleared, cleared: state.opinions }); // One of the two is always empty.
  opinionsChanged();
};
$("dismiss").onclick = () => {
  change({ hasNews: false });
  drawOpinions();
};
$("close").onclick = () => $("similar").close();
$("similar").onclose = () => {
  similar.clear();
  if (similarTo()) history.back();
};
window.onpopstate = drawSimilar;
$("unlock").onsubmit = (event) => {
  event.preventDefault();
  change({ token: $("token").value.trim() });
  about.refresh();
};
about.refresh();
