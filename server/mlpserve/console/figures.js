// Numbers as people read them. The decimal mark is always a point, as the form and the API want.

const power = (value) => Math.floor(Math.log10(Math.abs(value)));

/** `digits` significant digits, or more if it takes more to resolve a hundredth of `spread`. */
export function figure(value, { digits = 4, spread = 0 } = {}) {
  if (!Number.isFinite(value)) return "–";
  if (value === 0) return "0";
  const needed = spread ? power(value) - power(spread) + 3 : 0;
  const significant = Math.min(Math.max(digits, needed), 15);
  if (power(value) < -5 || power(value) > 14) return value.toExponential(significant - 1);
  const maximumFractionDigits = Math.max(significant - 1 - power(value), 0);
  return value.toLocaleString("en", { maximumFractionDigits });
}

/** Whether a number's training range looks like years, which take no thousands comma. */
export const inYears = ({ seen }) =>
  Boolean(seen?.every((end) => Number.isInteger(end) && end >= 1500 && end <= 2300));

export const percent = (share) => `${figure(share * 100, { digits: 3 })}%`;

export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;

/** The smallest of 1, 2 or 5 times a power of ten that is at least `least`. */
export function roundStep(least) {
  const unit = 10 ** power(least);
  return unit * [1, 2, 5, 10].find((factor) => unit * factor >= least);
}
