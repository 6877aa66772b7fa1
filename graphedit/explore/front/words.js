// Numbers and names as short text, and how wide that is.

const TYPEFACE = "system-ui, sans-serif";
export const FONTS = { title: `600 12px ${TYPEFACE}`, small: `10.5px ${TYPEFACE}` };
const ruler = document.createElement("canvas").getContext("2d");

export function textWidth(text, font) {
  ruler.font = font;
  return Math.ceil(ruler.measureText(text).width);
}

// Cut in the middle, since names are told apart by both of their ends.
export function shortened(text, most) {
  const letters = [...text];
  if (letters.length <= most) return text;
  const head = Math.floor(most * 0.4);
  return `${letters.slice(0, head).join("")}…${letters.slice(head + 1 - most).join("")}`;
}

export function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function figure(number) {
  const size = Math.abs(number);
  const rounded = Number(number.toPrecision(3));
  return size >= 1e6 || (size && size < 1e-3) ? rounded.toExponential() : String(rounded);
}

export function amount(number, unit) {
  const step = Math.max(0, Math.min(4, Math.floor(Math.log10(Number(number.toPrecision(3))) / 3)));
  const prefix = ["", "k", "M", "G", "T"][step];
  const gap = prefix && unit.length > 1 ? " " : "";
  return `${figure(number / 1000 ** step)} ${prefix}${gap}${unit}`;
}
