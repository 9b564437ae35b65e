// Money and times, as people read them.

const TIME = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });
export const DAY_MS = 86_400_000;

/** @param {number} dollars */
export function money(dollars) {
  return `$${dollars.toFixed(dollars > 0 && dollars < 0.01 ? 4 : 2)}`;
}

/** @param {string | number} time */
export function day(time) {
  return DAY.format(new Date(time));
}

/** @param {string | number} time */
export function hour(time) {
  return TIME.format(new Date(time));
}

/**
 * With the day, unless it is near.
 * @param {string | number} time
 */
export function clock(time) {
  const isNear = Math.abs(new Date(time).getTime() - Date.now()) < 0.75 * DAY_MS;
  return isNear ? hour(time) : `${day(time)} ${hour(time)}`;
}
