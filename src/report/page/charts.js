// Builds the charts of each table.

/** A chart can be drawn only after its canvas is in the page.
 * @type {(() => void)[]} */
const pendingCharts = [];
const maxSeriesCount = 12;

/** @type {(name: string) => () => string} */
const getThemeColor = name => () => getComputedStyle(document.body).getPropertyValue(name);

/** @type {(title: string, configuration: object, notes: string[], height?: number) => HTMLElement} */
function createChartCard(title, configuration, notes, height = 300) {
    if (typeof Chart === "undefined") return createCard(title, createElement("p", "", "Not drawn: ferry was built without Chart.js 3 or later."));
    const canvas = document.createElement("canvas");
    canvas.setAttribute("role", "img");
    canvas.setAttribute("aria-label", title);
    const frame = createElement("div", "chart", canvas);
    frame.style.height = `${height}px`;
    pendingCharts.push(() => new Chart(canvas, configuration));
    return createCard(title, frame, ...notes.filter(Boolean).map(note => createElement("p", "", note)));
}

/** @type {(axis: Axis, options?: object) => object} */
function makeScale(axis, options = {}) {
    const {ticks} = axis;
    return {
        type: axis.isLogarithmic ? "logarithmic" : "linear",
        beginAtZero: !axis.isLogarithmic,
        title: {display: axis.title !== "", text: axis.title, color: getThemeColor("--dim")},
        grid: {color: getThemeColor("--rule")},
        ticks: {color: getThemeColor("--dim"), callback: axis.formatValue, maxRotation: 0, autoSkipPadding: 14},
        afterBuildTicks: (/** @type {Row} */ scale) => {
            const isRoundTick = (/** @type {Row} */ tick) => /^[125](\.0+)?e/.test(tick.value.toExponential(3));
            if (ticks) scale.ticks = ticks.map(value => ({value}));
            else if (axis.isLogarithmic && scale.ticks.filter(isRoundTick).length > 1) scale.ticks = scale.ticks.filter(isRoundTick);
        },
        ...options,
    };
}

/** @type {(title: string, allSeries: Series[], x: Axis, y: Axis, notes?: string[]) => HTMLElement} */
function createLineChart(title, allSeries, x, y, notes = []) {
    const series = allSeries.slice(0, maxSeriesCount);
    const datasets = series.map((line, i) => ({
        label: line.name,
        data: line.points.sort((a, b) => a.x - b.x),
        borderColor: palette[(line.colorIndex ?? i) % palette.length],
        backgroundColor: line.isDashed ? "transparent" : palette[(line.colorIndex ?? i) % palette.length],
        clip: 8,
        showLine: !line.isScatter,
        borderWidth: line.isDashed ? 1.5 : 2,
        borderDash: line.isDashed ? [6, 4] : [],
        pointStyle: line.isDashed ? "rectRot" : "circle",
        pointRadius: line.points.length > 40 ? 0 : line.isDashed ? 6 : 3,
    }));
    const tooltip = {callbacks: {title: () => "", label: (/** @type {Row} */ item) => `${item.dataset.label}: ${y.formatValue(item.parsed.y)} at ${x.formatValue(item.parsed.x)}`}};
    const options = {
        parsing: false,
        interaction: {mode: "nearest", intersect: false},
        scales: {x: makeScale(x, x.ticks ? {min: x.ticks[0], max: x.ticks[x.ticks.length - 1]} : {}), y: makeScale(y, y.isLogarithmic ? {} : {grace: "5%"})},
        plugins: {tooltip, legend: {position: "bottom", labels: {color: getThemeColor("--text"), usePointStyle: true, boxWidth: 8, boxHeight: 8}}, decimation: {enabled: true, algorithm: "min-max"}},
    };
    return createChartCard(title, {type: "line", data: {datasets}, options}, [...notes, allSeries.length > series.length ? `The first ${series.length} of ${allSeries.length} lines are drawn.` : ""]);
}

/** @type {(title: string, bars: {name: string, value: number, colorIndex: number}[], axis: Axis) => HTMLElement} */
function createBarChart(title, bars, axis) {
    const data = {labels: bars.map(bar => bar.name), datasets: [{data: bars.map(bar => bar.value), backgroundColor: bars.map(bar => palette[bar.colorIndex])}]};
    const options = {
        indexAxis: "y",
        scales: {x: makeScale(axis), y: {grid: {display: false}, ticks: {color: getThemeColor("--text"), autoSkip: false}}},
        plugins: {legend: {display: false}, tooltip: {callbacks: {label: (/** @type {Row} */ item) => axis.formatValue(item.parsed.x)}}},
    };
    return createChartCard(title, {type: "bar", data, options}, [], 70 + 22 * bars.length);
}

/** @type {(rows: Row[], getName: (row: Row) => string, xKey: string, yKey: string) => Series[]} */
function makeSeries(rows, getName, xKey, yKey) {
    return [...Map.groupBy(rows.filter(row => yKey in row), getName)].map(([key, group]) => ({name: key, points: group.map(row => ({x: row[xKey], y: row[yKey]}))}));
}

/** @type {(rows: Row[], key: string) => number[]} */
const listDistinctValues = (rows, key) => [...new Set(rows.map(row => row[key]))].sort((a, b) => a - b);
/** @type {Axis} */
const rateAxis = {title: "", formatValue: formatRate};

/** @type {(rows: Row[]) => Axis} */
function makeSizeAxis(rows) {
    const sizes = listDistinctValues(rows, "bytes");
    const ticks = [];
    for (let size = 2 ** Math.floor(Math.log2(sizes[0] || 1)); size / 2 < sizes[sizes.length - 1] && size < 2 ** 64; size *= 2) ticks.push(size);
    return {title: "size", formatValue: formatSize, isLogarithmic: true, ticks};
}

/** Returns the peak rate of the link that a transfer crosses, or of its memory if it is local.
 * @type {(row: Row, devices: Row[]) => number|undefined} */
function findExpectedRate(row, devices) {
    const operands = `${row.sources}${row.destinations}`.match(/[A-MO-Z]\d+/g) ?? [];
    const owners = [...new Set(operands.map(operand => `${"GFM".includes(operand[0]) ? "gpu" : "node"} ${operand.slice(1)}`))];
    const ownerDevices = devices.filter(device => owners.includes(`${device.kind} ${device.index}`));
    const gpus = ownerDevices.filter(device => device.kind === "gpu");
    if (owners.length === 2 && operands.length === 2 && gpus.length === 1) return gpus[0].link_bytes_per_s;
    const isLocal = owners.length === 1 && String(row.engine).startsWith("C") === (gpus.length === 0);
    return (isLocal && ownerDevices[0]?.memory_peak_bytes_per_s / operands.length) || undefined;
}

/** @type {Record<string, (table: Table, result: Result) => HTMLElement[]>} */
const chartBuilders = {
    transfers(table, result) {
        if (result.command === "check") return [];
        const routes = Map.groupBy(table.rows.filter(row => row.bytes_per_s), row => `${row.sources} → ${row.engine} → ${row.destinations}, ${row.workers} ${row.workers === 1 ? "worker" : "workers"}${row.transfer > 1 ? `, no. ${row.transfer}` : ""}`);
        const sweeps = [...routes].filter(([, rows]) => rows.some(row => row.bytes !== rows[0].bytes));
        if (sweeps.length === 0) return [];
        const axis = makeSizeAxis(sweeps.flatMap(([, rows]) => rows));
        // Routes with one expected rate share a chart, since a link and a memory differ by orders of magnitude.
        return [...Map.groupBy(sweeps, ([, rows]) => String(findExpectedRate(rows[0], result.machine.devices)))].slice(0, maxSeriesCount).map(([expected, group]) => {
            const series = group.flatMap(([name, rows]) => makeSeries(rows, () => name, "bytes", "bytes_per_s")).map((line, colorIndex) => ({...line, colorIndex}));
            const endPoints = [axis.ticks?.[0], axis.ticks?.[axis.ticks.length - 1]].map(x => ({x: Number(x), y: Number(expected)}));
            return createLineChart("Bandwidth by size", Number(expected) ? [{name: "expected", points: endPoints, isDashed: true, colorIndex: 6}, ...series] : series, axis, rateAxis);
        });
    },

    histogram(table) {
        const rows = filterRows(table, table.views[0] ?? {filter: {}});
        const byDirection = Map.groupBy(rows, row => row.direction ? String(row.direction).toUpperCase() : "other paths");
        return [...byDirection].map(([direction, group]) => {
            const series = [...Map.groupBy(group, row => row.label)].map(([name, bins]) => {
                const total = bins.reduce((count, bin) => count + bin.count, 0);
                let remainingCount = total;
                return {name, points: bins.map(bin => ({x: bin.from_ns / 1e9, y: ((remainingCount -= bin.count) + bin.count) / total}))};
            });
            return createLineChart(`Tail latency of ${formatSize(group[0].bytes)} messages: ${direction}`, series, {title: "time", formatValue: formatTime, isLogarithmic: true},
                {title: "samples at or above this latency", formatValue: fraction => `${formatNumber(100 * fraction)}%`, isLogarithmic: true});
        });
    },

    timeline(table) {
        if (table.rows.length < 2) return [];
        return [createLineChart("Bandwidth over time", makeSeries(table.rows, row => `${getDisplayName(row.device)} ${row.direction}`.trim(), "time_s", "bytes_per_s"), {title: "time", formatValue: time => time < 600 ? `${formatNumber(time)} s` : `${formatNumber(time / 3600)} h`}, rateAxis)];
    },

    window(table) {
        const rows = table.rows.filter(row => row.threads === 1 && row.bytes_per_s);
        if (rows.length === 0) return [];
        const series = makeSeries(rows, row => `${row.mapping}, ${row.streaming ? "streaming " : ""}${row.op}`, "width", "bytes_per_s");
        return [createLineChart("Bandwidth by access width", series, {title: "width", formatValue: formatSize, isLogarithmic: true, ticks: listDistinctValues(rows, "width")}, rateAxis)];
    },

    effects(table) {
        return table.views.flatMap(view => {
            const rows = filterRows(table, view).filter(row => row.measured_ratio);
            if (rows.length === 0) return [];
            const notes = (view.note ?? "").split("\n");
            /** @type {Axis} */
            const ratio = {title: "relative time", formatValue: value => `${formatNumber(value)}×`};
            // Parameter values are spaced evenly, so that both zero and a step of 1 KiB are visible.
            const values = listDistinctValues(rows, "parameter");
            if (values.length === 1) {
                const bars = rows.flatMap(row => [{name: row.curve, value: row.measured_ratio, colorIndex: 0}, {name: `${row.curve}, predicted`, value: row.predicted_ratio, colorIndex: 6}]);
                const chart = createBarChart(view.title, bars.filter(bar => bar.value), ratio);
                chart.append(...notes.map(note => createElement("p", "", note)));
                return [chart];
            }
            const indexedRows = rows.map(row => ({...row, valueIndex: values.indexOf(row.parameter)}));
            const series = [...Map.groupBy(indexedRows, (/** @type {Row} */ row) => row.curve)].flatMap(([name, group], colorIndex) => [
                ...makeSeries(group, () => name, "valueIndex", "measured_ratio").map(line => ({...line, colorIndex})),
                ...makeSeries(group, () => `${name}, predicted`, "valueIndex", "predicted_ratio").map(line => ({...line, colorIndex, isDashed: true, isScatter: true}))]);
            const parameterAxis = {title: rows[0].parameter_name, formatValue: (/** @type {number} */ valueIndex) => rows.find(row => row.parameter === values[valueIndex])?.value, ticks: values.map((_, valueIndex) => valueIndex)};
            const isSteep = rows.some(row => row.measured_ratio > 50);
            return [createLineChart(view.title, series, parameterAxis, {...ratio, isLogarithmic: isSteep}, notes)];
        });
    },

    hosts(table) {
        const rows = table.rows.filter(row => row.worst_ratio).sort((a, b) => a.worst_ratio - b.worst_ratio);
        if (rows.length === 0) return [];
        const series = [{name: "worst result", points: rows.map((row, i) => ({x: i + 1, y: row.worst_ratio}))}];
        const rankAxis = {title: "hosts, slowest first", formatValue: (/** @type {number} */ rank) => Number.isInteger(rank) ? String(rank) : "", isLogarithmic: true};
        return [createLineChart("Worst result per host, % of median", series, rankAxis, {title: "", formatValue: formatPercent})];
    },

    changes(table) {
        const rows = table.rows.filter(row => row.ratio).sort((a, b) => Math.abs(Math.log(b.ratio)) - Math.abs(Math.log(a.ratio))).slice(0, 16);
        if (rows.length === 0) return [];
        const bars = rows.map(row => ({name: `${row.name ?? row.key} (${row.change})`, value: row.ratio - 1, colorIndex: row.change === "same" ? 6 : row.change === "worse" ? 1 : 0}));
        return [createBarChart("Largest changes", bars, {title: "", formatValue: change => `${change > 0 ? "+" : ""}${formatNumber(100 * change)}%`})];
    },
};
