// Pillow's bicubic resize with its fixed-point rounding, so that the model sees what it saw in
// training. A canvas scales differently in every browser, and often skips pixels.

const PRECISION = 22;
const HALF = 1 << (PRECISION - 1);
const STRIP_PIXELS = 1 << 21; // Phones refuse a canvas as large as their own photos.

/** A photo squashed to RGB bytes `[size, size, 3]`. */
export function squarePixels(photo, size) {
  // Each pass rounds, so their order matters. Pillow widens only after it has shortened.
  const widenLast = photo.width < size && photo.height > size;
  const width = widenLast ? photo.width : size;
  const across = filters(photo.width, width);
  const tall = new Uint8ClampedArray(photo.height * width * 3);
  const stripHeight = Math.min(4096, Math.ceil(STRIP_PIXELS / photo.width));
  for (let top = 0; top < photo.height; top += stripHeight) {
    const count = Math.min(stripHeight, photo.height - top);
    tall.set(resizeRows(across, photo.rows(top, count), photo.width, 4), top * width * 3);
  }
  const short = resizeColumns(filters(photo.height, size), tall, width);
  return widenLast ? resizeRows(filters(width, size), short, width, 3) : short;
}

function resizeRows(across, source, width, channels) {
  const height = source.length / (width * channels);
  const target = new Uint8ClampedArray(height * across.length * 3);
  for (let row = 0; row < height; row++) {
    resample(across, source, row * width * channels, channels, target, row * across.length * 3, 3);
  }
  return target;
}

function resizeColumns(down, source, width) {
  const target = new Uint8ClampedArray(down.length * width * 3);
  for (let column = 0; column < width; column++) {
    resample(down, source, column * 3, width * 3, target, column * 3, width * 3);
  }
  return target;
}

/** One row or column. Each array comes with the line's start and the step between its pixels. */
function resample(lineFilters, source, sourceStart, sourceStep, target, targetStart, targetStep) {
  let to = targetStart;
  for (const { first, weights } of lineFilters) {
    let red = HALF;
    let green = HALF;
    let blue = HALF;
    let from = sourceStart + first * sourceStep;
    for (let tap = 0; tap < weights.length; tap++, from += sourceStep) {
      red += source[from] * weights[tap];
      green += source[from + 1] * weights[tap];
      blue += source[from + 2] * weights[tap];
    }
    target[to] = red >> PRECISION;
    target[to + 1] = green >> PRECISION;
    target[to + 2] = blue >> PRECISION;
    to += targetStep;
  }
}

/** For each new pixel of a line: the first old pixel that it draws on, and whole-number weights. */
function filters(oldLength, newLength) {
  const scale = oldLength / newLength;
  const spread = Math.max(scale, 1);
  return Array.from({ length: newLength }, (_, index) => {
    const centre = (index + 0.5) * scale;
    const first = Math.max(0, Math.trunc(centre - 2 * spread + 0.5));
    const end = Math.min(oldLength, Math.trunc(centre + 2 * spread + 0.5));
    const curve = Array.from({ length: end - first }, (_, tap) =>
      cubic(Math.abs(first + tap + 0.5 - centre) / spread),
    );
    const sum = curve.reduce((total, value) => total + value);
    const whole = (value) => Math.sign(value) * Math.round(Math.abs(value / sum) * 2 ** PRECISION);
    return { first, weights: Int32Array.from(curve, whole) };
  });
}

/** The Catmull-Rom kernel. */
function cubic(distance) {
  if (distance < 1) return 1.5 * distance ** 3 - 2.5 * distance ** 2 + 1;
  if (distance < 2) return -0.5 * distance ** 3 + 2.5 * distance ** 2 - 4 * distance + 2;
  return 0;
}
