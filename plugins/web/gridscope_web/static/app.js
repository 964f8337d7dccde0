// The connection, and a function for each page that the server may ask for.

import { Board } from "./board.js";
import { Controls, keyTable } from "./controls.js";
import { h } from "./dom.js";

const ENDINGS = {
  finished: "Game over",
  left: "You left the game",
  partner_left: "Your partner left",
  no_partner: "No partner came, so that round was skipped",
  idle: "The game ended after a long pause",
  stopped: "The server has stopped",
  failed: "The game stopped because of an error",
};
const PING_MS = 4000;
const RETRY_MS = 1000;
const RESULT_DELAY_MS = 700;

const $ = (id) => document.getElementById(id);
const board = new Board();
const controls = new Controls((action) => send({ type: "act", action }));
let socket = null;
let page = {};
let hasHeard = true;
// What the present page does with each frame, and its timer.
let onFrame = null;
let timer = null;

// A participant may close the tab and come back. Outside a study, each tab is another player.
const token = (() => {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  const fresh = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  try {
    const storage = document.body.dataset.remember ? localStorage : sessionStorage;
    storage.gridscope ??= fresh;
    return storage.gridscope;
  } catch {
    return fresh;
  }
})();

function connect() {
  const address = new URL("play", location.href);
  address.protocol = location.protocol === "https:" ? "wss:" : "ws:";
  socket = new WebSocket(address);
  socket.onopen = () => send({ type: "hello", token, query: location.search.slice(1) });
  socket.onclose = reconnect;
  socket.onmessage = (event) => {
    const message = JSON.parse(event.data);
    hasHeard = $("offline").hidden = true;
    if (message.type === "page") show(message);
    if (message.type === "frame") {
      board.take(message);
      onFrame?.(message);
    }
  };
}

function reconnect() {
  if (!socket) return;
  socket.onclose = socket.onmessage = null;
  socket.close();
  [socket, hasHeard] = [null, true];
  if (page.name === "refused") return;
  $("offline").hidden = false;
  setTimeout(connect, RETRY_MS);
}

function send(message) {
  if (socket?.readyState === WebSocket.OPEN) {
    socket.send(JSON.stringify({ ...message, page: page.number }));
  }
}

// A browser can take minutes to notice by itself that a connection is dead.
setInterval(() => {
  if (socket && !hasHeard) return reconnect();
  hasHeard = socket?.readyState !== WebSocket.OPEN;
  send({ type: "ping" });
}, PING_MS);

function show(next) {
  const content = (each) => JSON.stringify({ ...each, number: 0 });
  // After a lost connection, half-given answers stay.
  const isSame = content(next) === content(page) && next.name === "questions";
  page = next;
  if (isSame) return;
  clearInterval(timer);
  onFrame = null;
  controls.listen([]);
  if (page.title) document.title = $("title").textContent = page.title;
  $("round").hidden = !page.round;
  $("round").textContent = `Round ${page.round} of ${page.rounds}`;
  document.body.dataset.page = page.name;
  document.querySelector("main").replaceChildren(PAGES[page.name]());
  scrollTo(0, 0);
  if (board.frame) onFrame?.(board.frame);
}

const colorOf = (agent) => page.colors[agent % page.colors.length];
const paragraphs = (text) =>
  (text ?? "")
    .trim()
    .split(/\n\s*\n/)
    .filter(Boolean)
    .map(paragraph);
const card = (heading, ...rest) => h("section.card", h("h1", heading), ...rest);
const button = (label, message, kind = "primary") => {
  return h(`button.${kind}`, { type: "button", onclick: () => send(message) }, label);
};

function paragraph(text) {
  const [first, ...items] = text.split(/^\s*[-*] +/m);
  if (!items.length) return h("p", text);
  return h("div", first.trim() && h("p", first), h("ul", ...items.map((item) => h("li", item))));
}

function dot(agent) {
  const element = h("span.dot");
  element.style.background = colorOf(agent);
  return element;
}

function clock(steps) {
  const seconds = Math.ceil(steps / page.fps);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

function rules() {
  const length = page.fps
    ? `The game lasts up to ${clock(page.steps)}.`
    : `Each move takes one step, and there are up to ${page.steps}.`;
  return h("p.muted", length, page.limited && " You see only what is near you.");
}

function lastRound() {
  const { last } = page;
  if (!last) return null;
  const ending = last.status === "finished" ? "Last round's score" : ENDINGS[last.status];
  return h("p.last", h("span#ending", ending), last.score !== null && h("b#final", last.score));
}

function stat(label, ...value) {
  return h("div.stat", h("span.label", label), h("span.value", ...value));
}

// The board, with its figures above and a panel beside it.
function table(stats, panel, ...below) {
  const notes = h("ul.notes");
  const middle = h("div.table", h("div.stats", ...stats), board.holder, notes, ...below);
  const view = h("div.play", middle, h("aside", ...panel));
  const refresh = (frame) => {
    notes.replaceChildren(...frame.notes.map((note) => h("li", note)));
    view.querySelectorAll("[data-score]").forEach((each) => {
      each.textContent = frame.scores[each.dataset.score] ?? "";
    });
  };
  board.holder.querySelector(".veil")?.remove();
  return [view, refresh];
}

function score(place, id = "") {
  const element = h(`span${id}`);
  element.dataset.score = place;
  return element;
}

function scoreList(names) {
  const row = (name, agent) => h("div", h("dt", dot(agent), name), h("dd", score(agent)));
  return h("dl.scores", ...names.map(row));
}

function veil(...content) {
  const element = h("div.veil", { role: "status" }, h("div.plate", ...content));
  board.holder.append(element);
  return element;
}

// A further part of the action, such as a message. It is sent with every step until it is changed.
function partPicker({ number, name, size }) {
  const chosen = page.values?.[number];
  const options = Array.from({ length: size }, (_, n) =>
    h("option", { selected: n === chosen }, `${n}`),
  );
  const onchange = (event) => {
    send({ type: "act", part: number, value: event.target.selectedIndex });
    event.target.blur();
  };
  return h("label", name.replaceAll("_", " "), h("select", { onchange }, ...options));
}

function playing(isOver) {
  const isWatching = page.seat === null;
  const [left, bar, scores] = [h("span#left"), h("progress", { max: page.steps }), h("div")];
  const stats = [
    !isWatching && stat("You are", dot(page.seat), `Player ${page.seat}`),
    stat(isWatching ? "Player 0's score" : "Score", score(0, "#score")),
    stat(page.fps ? "Time left" : "Steps left", left),
    bar,
  ];
  const leave = () => confirm("Leave this game? It ends for everyone.") && send({ type: "leave" });
  const panel = isWatching
    ? [h("h2", "Scores"), scores]
    : [
        h("div.legend", h("h2", "Keys"), keyTable(page.actions)),
        h("button.quiet#leave", { onclick: leave, disabled: isOver }, "Leave the game"),
      ];
  const parts = page.parts.length && h("div.parts", ...page.parts.map(partPicker));
  const [view, refresh] = table(stats, panel, parts, !isWatching && controls.pad(page.actions));
  if (!isWatching) board.holder.style.setProperty("--you", colorOf(page.seat));
  onFrame = (frame) => {
    if (isWatching) scores.replaceChildren(scoreList(frame.scores.map((_, n) => `Player ${n}`)));
    refresh(frame);
    bar.value = Math.max(0, page.steps - frame.step);
    left.textContent = page.fps ? clock(bar.value) : bar.value;
    controls.stepped();
  };
  return view;
}

function question(each, number) {
  if (each.kind === "text") {
    const box = h("textarea", { name: number, maxLength: page.longest, ariaLabel: each.text });
    return h("fieldset", h("legend", each.text, h("span.muted", " (optional)")), box);
  }
  const points = Array.from({ length: each.scale }, (_, n) => {
    const input = h("input", { type: "radio", name: number, value: n + 1, required: true });
    return h("label", input, h("span", `${n + 1}`));
  });
  const ends = h("div.ends", h("span", each.low), h("span", each.high));
  return h("fieldset", h("legend", each.text), h("div.scale", ...points), ends);
}

function filePicker() {
  if (page.files.length < 2) return null;
  const options = page.files.map((name, n) => h("option", { selected: n === page.file }, name));
  const onchange = (event) => send({ type: "open", file: event.target.selectedIndex });
  return h("label.field", "Recording", h("select#file", { onchange }, ...options));
}

const PAGES = {
  welcome() {
    const choice = (seat, ...label) => {
      const input = h("input", { type: "radio", name: "seat", value: seat, checked: seat === "" });
      return h("label", input, h("span", ...label));
    };
    const own = page.seats.map((seat) => choice(seat, dot(seat), `Player ${seat}`));
    const seats = h(
      "fieldset",
      h("legend", "Your seat"),
      h("div.scale.seats", choice("", "Any"), ...own),
    );
    const onsubmit = (event) => {
      event.preventDefault();
      send({ type: "start", seat: parseInt(new FormData(event.target).get("seat")) });
    };
    const start = h("button.primary", page.people > 1 ? "Find a partner" : "Play");
    const form = h("form", { onsubmit }, own.length > 1 && seats, start);
    return card("Ready to play?", ...paragraphs(page.text), rules(), keyTable(page.actions), form);
  },

  instructions() {
    return card(page.title, ...paragraphs(page.text), button("Begin", { type: "start" }));
  },

  brief() {
    const heading = `Round ${page.round}${page.practice ? ": practice" : ""}`;
    const rest = [rules(), keyTable(page.actions), button("Start the round", { type: "start" })];
    return card(heading, lastRound(), ...paragraphs(page.text), ...rest);
  },

  waiting() {
    board.clear();
    const whom = ["room to play", "room to play", "a partner"][page.people] ?? "other players";
    return h(
      "section.card.centred",
      h("div.pulse", h("i"), h("i"), h("i")),
      h("h1", `Waiting for ${whom}`),
      h("p.muted", "The game starts by itself. Keep this tab open."),
      page.may_leave && page.people && button("Cancel", { type: "leave" }, "quiet"),
    );
  },

  game() {
    const view = playing(false);
    controls.listen(page.actions, page.fps > 0);
    if (page.paused) {
      veil(h("h1", "Paused"), h("p", "Your partner's connection dropped. Waiting for them…"));
    } else if (page.countdown) {
      const [number, ends] = [h("b.count"), performance.now() + 1000 * page.countdown];
      const cover = veil(number);
      const tick = () => {
        number.textContent = Math.ceil((ends - performance.now()) / 1000);
        if (performance.now() >= ends) cover.remove();
      };
      tick();
      timer = setInterval(tick, 50);
    }
    return view;
  },

  result() {
    const view = playing(true);
    const { status, score: final } = page.last;
    const again = button(page.seat === null ? "Watch another" : "Play again", { type: "again" });
    const back = page.seat !== null && button("Back", { type: "back" }, "quiet");
    const figure = final !== null && h("p", "Your score", h("b.count#final", final));
    veil(h("h1#ending", ENDINGS[status]), figure, h("div.row", again, back));
    // A tap that was meant for the game should not start the next one.
    again.disabled = true;
    timer = setTimeout(() => (again.disabled = false), RESULT_DELAY_MS);
    return view;
  },

  questions() {
    const onsubmit = (event) => {
      event.preventDefault();
      const given = new FormData(event.target);
      const read = (each, n) =>
        each.kind === "text"
          ? event.target.querySelector(`[name="${n}"]`).value
          : Number(given.get(n));
      send({ type: "answers", answers: page.questions.map(read) });
    };
    const fields = page.questions.map(question);
    const form = h("form", { onsubmit }, ...fields, h("button.primary", "Continue"));
    return card("About that round", lastRound(), form);
  },

  done() {
    const thanks = h("p.muted", "All is saved. Copy this completion code, and close the page.");
    const parts = [h("h1", "Thank you"), lastRound(), thanks, h("code#code", page.code)];
    return h("section.card.centred", ...parts);
  },

  refused() {
    return h("section.card.centred", h("h1", "Sorry"), h("p#reason", page.text));
  },

  unreadable() {
    const reason = h("p", "The server's log says why.");
    return card("This recording cannot be replayed", reason, filePicker());
  },

  replay() {
    // One step is asked for at a time, so dragging the slider cannot outrun the server.
    let [wanted, isAsking] = [0, false];
    const ask = () => {
      if (isAsking || wanted === board.frame?.step) return;
      isAsking = true;
      send({ type: "seek", step: wanted });
    };
    const setPlaying = (isOn) => {
      clearInterval(timer);
      toggle.textContent = isOn ? "Pause" : "Play";
      toggle.onclick = () => setPlaying(!isOn);
      if (isOn && wanted === page.steps) slider.value = wanted = 0;
      const advance = () => {
        slider.value = wanted = Math.min(wanted + 1, page.steps);
        if (wanted === page.steps) setPlaying(false);
      };
      if (isOn) timer = setInterval(advance, 1000 / speed.value);
    };
    const oninput = () => {
      wanted = Number(slider.value);
      setPlaying(false);
    };
    const toggle = h("button.primary#toggle");
    const slider = h("input#slider", {
      type: "range",
      max: page.steps,
      ariaLabel: "Step",
      oninput,
    });
    const rates = [2, 6, 12, 24].map((n) =>
      h("option", { value: n, selected: n === 6 }, `${n} / s`),
    );
    const onchange = () => setPlaying(toggle.textContent === "Pause");
    const speed = h("select", { ariaLabel: "Steps a second", onchange }, ...rates);
    const open = (event) =>
      send({ type: "open", file: page.file, episode: Number(event.target.value) });
    const limits = { type: "number", min: 0, max: page.episodes - 1, value: page.episode };
    const episode = h("input#episode", { ...limits, onchange: open });
    const step = h("span#step");
    const [view, refresh] = table(
      [
        stat("Step", step, h("span.muted", `/ ${page.steps}`)),
        stat("Player 0's score", score(0, "#score")),
      ],
      [
        h("h2", "Scores"),
        scoreList(page.players.map((name, n) => `${n}: ${name}`)),
        filePicker(),
        page.episodes > 1 && h("label.field", `Episode, 0 to ${page.episodes - 1}`, episode),
      ],
      h("div.transport", toggle, slider, speed),
    );
    slider.value = 0;
    setPlaying(false);
    board.clear();
    const poll = setInterval(
      () => (view.isConnected ? board.frame && ask() : clearInterval(poll)),
      30,
    );
    onFrame = (frame) => {
      refresh(frame);
      [step.textContent, isAsking] = [frame.step, false];
    };
    return view;
  },
};

connect();
