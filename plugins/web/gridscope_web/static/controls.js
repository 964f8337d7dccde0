// The keyboard and the touch pad, and the table that explains the keys.

import { h } from "./dom.js";

const NAMES = {
  ArrowUp: "up",
  ArrowDown: "down",
  ArrowLeft: "left",
  ArrowRight: "right",
  " ": "space",
  Enter: "enter",
};
const LABELS = { up: "↑", down: "↓", left: "←", right: "→", space: "Space", enter: "Enter" };
const ARROWS = ["up", "down", "left", "right"];
// A tap must move one cell, so a key repeats only after it has been held this long.
const HOLD_MS = 220;

const wordsOf = (action) => (action.name === "noop" ? "wait" : action.name.replaceAll("_", " "));
const arrowOf = (action) => ARROWS.find((arrow) => action.keys.includes(arrow));

export class Controls {
  #send;
  #actions = [];
  #held = new Map();
  #hasSent = false;
  #isTimed = false;

  constructor(send) {
    this.#send = send;
    addEventListener("keydown", (event) => {
      const key = NAMES[event.key] ?? event.key.toLowerCase();
      const action = this.#actions.find((each) => each.keys.includes(key));
      const isForButton = key === "enter" && event.target.matches?.("button");
      if (!action || isForButton || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      if (!event.repeat) this.#press(event.code, action);
    });
    addEventListener("keyup", (event) => this.#held.delete(event.code));
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => this.#held.delete(event.pointerId));
    }
    addEventListener("blur", () => this.#held.clear());
  }

  listen(actions, isTimed) {
    [this.#actions, this.#isTimed] = [actions, isTimed];
    this.#held.clear();
  }

  // A move that is held is sent again once for each step.
  stepped() {
    const held = [...this.#held.values()].at(-1);
    if (held && !this.#hasSent && performance.now() - held.since > HOLD_MS) this.#send(held.number);
    this.#hasSent = false;
  }

  #press(source, action) {
    this.#send(action.number);
    this.#hasSent = true;
    if (this.#isTimed && arrowOf(action)) {
      this.#held.set(source, { number: action.number, since: performance.now() });
    }
  }

  pad(actions) {
    const [cross, others] = [h("div.cross"), h("div.others")];
    actions.forEach((action) => {
      const arrow = arrowOf(action);
      const kind = arrow ?? (action.keys.includes("space") ? "use" : "other");
      const onpointerdown = (event) => {
        event.preventDefault();
        this.#press(event.pointerId, action);
      };
      const facts = { onpointerdown, ariaLabel: wordsOf(action), tabIndex: -1 };
      (arrow ? cross : others).append(h(`button.${kind}`, facts, LABELS[arrow] ?? wordsOf(action)));
    });
    const hasKeys = actions.every((action) => action.keys.length);
    return h(hasKeys ? "div.pad" : "div.pad.needed", { oncontextmenu: () => false }, cross, others);
  }
}

export function keyTable(actions) {
  const rows = actions.filter((action) => action.keys.length);
  const keysOf = (action) => action.keys.map((key) => h("kbd", LABELS[key] ?? key.toUpperCase()));
  return h(
    "dl.keys",
    ...rows.map((each) => h("div", h("dt", wordsOf(each)), h("dd", ...keysOf(each)))),
  );
}
