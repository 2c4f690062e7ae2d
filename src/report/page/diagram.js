// The topology diagram: NUMA nodes above, accelerators below, and each link colored by its % of peak.

/** @type {(tag: string, attributes: Record<string, string|number>, ...children: (Node|string)[]) => SVGElement} */
function createSvgElement(tag, attributes, ...children) {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
    node.append(...children);
    return node;
}

/** @type {(device: Row, x: number, y: number, width: number, memory: Row|undefined) => SVGElement} */
function createDeviceBox(device, x, y, width, memory) {
    const name = String(device.name ?? "");
    const maxLength = Math.floor(width / 6.4);
    return createSvgElement("g", {},
        createSvgElement("title", {}, String(device.description)),
        createSvgElement("rect", {x: x - width / 2, y, width, height: 62, rx: 8}),
        createSvgElement("text", {x, y: y + 20, class: "strong"}, getDisplayName(device.label)),
        createSvgElement("text", {x, y: y + 36}, name.length > maxLength ? `${name.slice(0, maxLength - 1)}…` : name),
        createSvgElement("text", {x, y: y + 52}, memory?.bytes_per_s ? `read ${formatRate(memory.bytes_per_s)}` : formatSize(device.memory_bytes ?? 0)));
}

/** Shows the slower of the H2D and D2H copy engine results.
 * @type {(device: Row, x: number, paths: Row[]) => SVGElement} */
function createLink(device, x, paths) {
    const directions = paths.filter(row => row.device === device.label && ["h2d-dma", "d2h-dma"].includes(row.path_id));
    const worst = directions.find(hasFailed) ?? directions.sort((a, b) => a.bytes_per_s - b.bytes_per_s)[0];
    const resultText = worst?.bytes_per_s ? formatRate(worst.bytes_per_s) : worst?.status ?? "";
    const fraction = worst && hasFailed(worst) ? 0 : worst?.share;
    const width = device.link_width ? `x${device.link_width} of x${device.max_link_width}` : "";
    return createSvgElement("g", {},
        createSvgElement("text", {x: x + 9, y: 134, class: "link-label strong"}, width),
        createSvgElement("title", {}, [device.link, ...directions.map(row => `${getDisplayName(row.path)}: ${row.bytes_per_s ? formatRate(row.bytes_per_s) : row.status}`)].join("\n")),
        createSvgElement("line", {x1: x, x2: x, y1: 64, y2: 150, stroke: fraction === undefined ? "#999" : getFractionColor(fraction), "stroke-width": 7, "stroke-dasharray": worst?.flagged || fraction === 0 ? "7 4" : "none"}),
        createSvgElement("text", {x: x + 9, y: 104, class: "link-label strong"}, worst?.share ? formatPercent(worst.share) : ""),
        createSvgElement("text", {x: x + 9, y: 119, class: "link-label"}, resultText || String(device.link ?? "").replace("PCIe ", "")));
}

/** @type {(result: Result) => HTMLElement[]} */
function createDiagram(result) {
    const devices = result.machine.devices;
    const nodes = devices.filter(device => device.kind === "node");
    if (nodes.length === 0) return [];
    const paths = result.tables.find(table => table.id === "paths")?.rows ?? [];
    /** @type {(device: Row) => Row|undefined} */
    const findMemoryRead = device => paths.find(row => row.device === device.label && ["host-read", "device-read"].includes(row.path_id));
    const slotWidth = devices.length > 5 ? 128 : 210;
    const svg = createSvgElement("svg", {role: "img", "aria-label": "Topology"});
    let left = 0;
    for (const node of nodes) {
        const accelerators = devices.filter(device => device.kind !== "node" && (device.nearest_node ?? nodes[0].index) === node.index);
        const width = Math.max(accelerators.length * slotWidth, 260);
        if (left > 0) svg.append(createSvgElement("line", {x1: left - 28, x2: left + 4, y1: 33, y2: 33, stroke: "#999", "stroke-width": 7}));
        accelerators.forEach((device, i) => {
            const x = left + width / 2 + (i + 0.5 - accelerators.length / 2) * slotWidth;
            svg.append(createLink(device, x - (accelerators.length > 1 ? 24 : 0), paths), createDeviceBox(device, x, 150, slotWidth - 8, findMemoryRead(device)));
        });
        svg.append(createDeviceBox(node, left + width / 2, 2, width - 8, findMemoryRead(node)));
        left += width + 24;
    }
    const hasLinks = devices.length > nodes.length;
    svg.setAttribute("viewBox", `0 0 ${left - 24} ${hasLinks ? 214 : 66}`);
    svg.style.maxWidth = `${left - 24}px`;
    const scale = createElement("span", "scale");
    scale.style.background = `linear-gradient(90deg, ${[0.4, 0.65, 0.9].map(fraction => getFractionColor(fraction))})`;
    const legend = paths.some(row => row.group === "gpu" && "share" in row) ? [createElement("p", "dim centered", "% of peak:  40%", scale, "90%")] : [];
    return [createCard("Topology", svg, ...legend)];
}
