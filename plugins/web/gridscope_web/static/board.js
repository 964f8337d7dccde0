// The map on a canvas: a code for each cell, over a sheet of sprites.

const SPRITE_SIDE = 96;
const LARGEST_CELL = 132;
const OUT_OF_SIGHT = "#14151c";

export class Board {
  canvas = document.createElement("canvas");
  holder = document.createElement("div");
  frame = null;
  #sheet = new Map();
  #cells = [];
  #shape = [1, 1];
  #isDue = false;

  constructor() {
    this.holder.className = "board";
    this.holder.append(this.canvas);
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", "The game's map");
    new ResizeObserver(() => this.#schedule()).observe(this.holder);
  }

  take(frame) {
    if (frame.shape) {
      this.#shape = frame.shape;
      this.#cells = new Array(frame.shape[0] * frame.shape[1]).fill(0);
      this.#sheet = new Map();
    }
    for (const [code, png] of Object.entries(frame.sprites ?? {})) {
      const image = new Image();
      image.onload = () => this.#schedule();
      image.src = `data:image/png;base64,${png}`;
      this.#sheet.set(Number(code), image);
    }
    for (const [cell, code] of frame.cells) this.#cells[cell] = code;
    this.frame = frame;
    this.#schedule();
  }

  clear() {
    this.frame = null;
    this.canvas.width = this.canvas.height = 0;
  }

  #schedule() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      // Until a new sprite is decoded, the last picture stays, so that nothing flickers.
      const isReady = this.#cells.every((code) => !code || this.#sheet.get(code).complete);
      if (this.frame && isReady && this.holder.isConnected) this.#draw();
    });
  }

  #draw() {
    const { canvas, holder, frame } = this;
    const [rows, columns] = this.#shape;
    const fitting = Math.min(
      holder.clientWidth / columns,
      holder.clientHeight / rows,
      LARGEST_CELL,
    );
    const side = Math.max(1, Math.floor(fitting * devicePixelRatio));
    if (canvas.width !== columns * side || canvas.height !== rows * side) {
      [canvas.width, canvas.height] = [columns * side, rows * side];
      canvas.style.width = `${canvas.width / devicePixelRatio}px`;
    }
    const pen = canvas.getContext("2d");
    pen.resetTransform();
    pen.imageSmoothingQuality = "high";
    pen.fillStyle = OUT_OF_SIGHT;
    pen.fillRect(0, 0, canvas.width, canvas.height);
    const moveTo = (row, column) => {
      pen.setTransform(1, 0, 0, 1, (column + 0.5) * side, (row + 0.5) * side);
      pen.rotate((-frame.turns * Math.PI) / 2);
    };
    const stamp = (code, row, column) => {
      const image = this.#sheet.get(code);
      const size = (side * image.width) / SPRITE_SIDE;
      moveTo(row, column);
      pen.drawImage(image, -size / 2, -size / 2, size, size);
    };
    this.#cells.forEach((code, cell) => {
      if (code) stamp(code, Math.floor(cell / columns), cell % columns);
    });
    if (frame.you) {
      moveTo(...frame.you);
      pen.strokeStyle = getComputedStyle(holder).getPropertyValue("--you");
      pen.lineWidth = Math.max(2, side * 0.045);
      pen.strokeRect(-0.475 * side, -0.475 * side, 0.95 * side, 0.95 * side);
    }
    for (const mark of frame.marks) stamp(...mark);
  }
}
