// Whoever is on the keyboard keeps their place. After any change to the page that removes or hides the focused element,
// the focus goes to the nearest thing that is left, so no code that draws has to see to it.

const places = new Map(); // For the page and for its dialog: what was focused last, and its stand-ins.

const layerOf = (node) => node.closest("dialog") ?? document.body;
const isInSight = (node) => node && node !== document.body && node.checkVisibility();

// Gives a function that lists, best first: the same button of the same item, or of the item that took its place; that
// row; and a heading.
function standInsFor(node) {
  const row = node.closest("li");
  const list = row?.parentElement;
  const position = row && [...list.children].indexOf(row);
  const heading = node.closest("section, dialog")?.querySelector("h2");
  return () => {
    const rows = [...(list?.children ?? [])];
    const newRow = rows.find(({ dataset }) => dataset.item === row.dataset.item) ?? rows[position] ?? rows.at(-1);
    const buttons = [...(newRow?.querySelectorAll("button") ?? [])];
    const newButton = buttons.find(({ textContent }) => textContent === node.textContent);
    return [newButton, newRow, heading, document.querySelector("h2")];
  };
}

// A click on bare page leaves nothing focused, and then there is no place to keep.
function notePlace({ target }) {
  const node = document.activeElement;
  if (node !== document.body) places.set(layerOf(node), { node, standIns: standInsFor(node) });
  else places.delete(layerOf(target));
}

function restorePlace() {
  const place = places.get(document.querySelector("dialog[open]") ?? document.body);
  if (!place || isInSight(place.node) || isInSight(document.activeElement)) return;
  place.standIns().find(isInSight)?.focus({ preventScroll: true });
}

// Both are heard before any button's own handler has drawn the page again.
for (const type of ["focusin", "click"]) document.addEventListener(type, notePlace, { capture: true });
new MutationObserver(restorePlace).observe(document.body, { subtree: true, childList: true, attributes: true });
