// The attention heatmap: one row for each query token, and one column for each key token.

import { formatToken } from "./dom.js";

// Sizes are in CSS pixels.
const MAX_CANVAS_SIZE = 440;
const LABEL_MARGIN = 66;
const LABEL_GAP = 5;
const BORDER_WIDTH = 1;
const MIN_FONT_SIZE = 9;
const MAX_FONT_SIZE = 12;
const HATCH_SPACING = 7;
const MIN_CELL_SIZE_WITH_GAP = 6;
const MIN_OPACITY = 0.05;

// Returns a function that gives the [row, column] under a pointer event, or null.
export function drawHeatmap(canvas, { tokens, weights }, selectedRow, selectedColumn) {
  const canvasSize = Math.min(canvas.parentElement.clientWidth, MAX_CANVAS_SIZE);
  const gridSize = canvasSize - LABEL_MARGIN - 2 * BORDER_WIDTH;
  const cellSize = gridSize / tokens.length;
  for (const dimension of ["width", "height"]) {
    canvas[dimension] = Math.round(canvasSize * devicePixelRatio);
    canvas.style[dimension] = `${canvasSize}px`;
  }
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.translate(LABEL_MARGIN, BORDER_WIDTH);

  drawHatching(context, gridSize);
  drawCells(context, weights, cellSize);
  context.strokeStyle = getThemeValue("selection");
  context.strokeRect(0, selectedRow * cellSize, gridSize, cellSize);
  context.lineWidth = 2;
  context.strokeRect(selectedColumn * cellSize, selectedRow * cellSize, cellSize, cellSize);
  drawLabels(context, tokens, cellSize, selectedRow);
  context.translate(0, gridSize);
  context.rotate(-Math.PI / 2);
  drawLabels(context, tokens, cellSize, selectedColumn);

  return (event) => {
    const offsets = [event.offsetY - BORDER_WIDTH, event.offsetX - LABEL_MARGIN];
    const cell = offsets.map((offset) => Math.floor(offset / cellSize));
    return cell.every((index) => index >= 0 && index < tokens.length) ? cell : null;
  };
}

function getThemeValue(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

// Covers the whole grid. `drawCells` paints over the half that the causal mask allows.
function drawHatching(context, gridSize) {
  context.beginPath();
  for (let diagonal = 0; diagonal < 2 * gridSize; diagonal += HATCH_SPACING) {
    const high = Math.min(diagonal, gridSize);
    const low = Math.max(diagonal - gridSize, 0);
    context.moveTo(high, low);
    context.lineTo(low, high);
  }
  context.strokeStyle = getThemeValue("border");
  context.stroke();
}

// In a long sequence every weight is small, so opacity is relative to the maximum of each row.
function drawCells(context, weights, cellSize) {
  const backgroundColor = getThemeValue("surface");
  const heatRgb = getThemeValue("heat-rgb");
  const paintedSize = cellSize > MIN_CELL_SIZE_WITH_GAP ? cellSize - 1 : cellSize;
  weights.forEach((rowWeights, row) => {
    const maxWeight = Math.max(...rowWeights);
    context.fillStyle = backgroundColor;
    context.fillRect(0, row * cellSize, (row + 1) * cellSize, cellSize + 1);
    for (let column = 0; column <= row; column++) {
      const opacity = MIN_OPACITY + ((1 - MIN_OPACITY) * rowWeights[column]) / maxWeight;
      context.fillStyle = `rgb(${heatRgb} / ${opacity})`;
      context.fillRect(column * cellSize, row * cellSize, paintedSize, paintedSize);
    }
  });
}

function drawLabels(context, tokens, cellSize, selectedIndex) {
  const fontSize = Math.max(MIN_FONT_SIZE, Math.min(cellSize - 1, MAX_FONT_SIZE));
  const stride = Math.ceil(MIN_FONT_SIZE / cellSize);
  context.font = `${fontSize}px ${getThemeValue("monospace")}`;
  context.textAlign = "right";
  context.textBaseline = "middle";
  tokens.forEach((token, index) => {
    if ((index - selectedIndex) % stride !== 0) return;
    context.fillStyle = getThemeValue(index === selectedIndex ? "selection" : "muted");
    context.fillText(formatToken(token), -LABEL_GAP, (index + 0.5) * cellSize, LABEL_MARGIN - LABEL_GAP - 1);
  });
}
