"use strict";
// DOM, formatting and color helpers. Text from a result enters the page only as text nodes.

/** @type {(tag: string, classes?: string, ...children: (Node|string)[]) => HTMLElement} */
function createElement(tag, classes = "", ...children) {
    const node = document.createElement(tag);
    if (classes) node.className = classes;
    node.append(...children);
    return node;
}

/** @type {(value: number) => string} */
const formatFixedDigits = value => Math.abs(value) >= 99.95 ? value.toFixed(0) : value.toPrecision(3);
/** @type {(value: number) => string} */
const formatNumber = value => String(Number(formatFixedDigits(value)));

/** @type {(value: number, step: number, units: string[]) => string} */
function formatScaled(value, step, units) {
    const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(value) / Math.log(step) + 1e-9) || 0));
    return `${formatNumber(value / step ** power)} ${units[power]}`;
}

/** @type {(bytes: number) => string} */
const formatSize = bytes => formatScaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
/** @type {(seconds: number) => string} */
const formatTime = seconds => formatScaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
/** @type {(rate: number) => string} */
const formatRate = rate => rate > 0 && rate < 1e8 ? `${formatNumber(rate / 1e6)} MB/s` : `${formatNumber(rate / 1e9)} GB/s`;
/** @type {(fraction: number) => string} */
const formatPercent = fraction => `${(100 * fraction).toFixed(fraction < 0.0995 ? 1 : 0)}%`;

/** @type {(id: string) => any} */
const parseEmbeddedJson = id => JSON.parse(document.getElementById(id)?.textContent ?? "null");
const displayNames = new Map(Object.entries(parseEmbeddedJson("names")));
/** @type {(identifier: any) => string} */
const getDisplayName = identifier => String(displayNames.get(identifier) ?? identifier ?? "");

/** @type {(value: any, column: Column) => string} */
function formatCell(value, column) {
    if (typeof value !== "number") return getDisplayName(value);
    switch (column.unit) {
        case "bytes": return formatSize(value);
        case "bytes_per_s": return formatFixedDigits(value / (column.shown_in ?? 1e9));
        case "nanoseconds": return (value / 1e3).toFixed(2);
        case "seconds": return formatTime(value);
        case "share": return formatPercent(value);
        case "ratio": return `${value.toFixed(2)}×`;
        case "number": return formatFixedDigits(value);
        default: return String(value);
    }
}

/** @type {(row: Row) => boolean} */
const hasFailed = row => ["corrupt", "timeout", "error"].includes(row.status);

/** The Okabe-Ito palette, which is distinguishable with any color blindness. */
const palette = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c", "#b3a800"];

/** Interpolates from orange at 40% and below, through gray, to blue at 90%.
 * @type {(fraction: number, opacity?: number) => string} */
function getFractionColor(fraction, opacity = 1) {
    const position = Math.max(0, Math.min(1, (fraction - 0.4) / 0.5));
    const stops = [[230, 120, 0], [160, 160, 160], [0, 125, 200]];
    const [from, to] = position < 0.5 ? stops : stops.slice(1);
    const weight = position < 0.5 ? 2 * position : 2 * position - 1;
    return `rgba(${from.map((channel, i) => Math.round(channel + (to[i] - channel) * weight))},${opacity})`;
}

/** @type {(title: string, ...children: (Node|string)[]) => HTMLElement} */
const createCard = (title, ...children) => createElement("section", "card", ...(title ? [createElement("h2", "", title)] : []), ...children);
