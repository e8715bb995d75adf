() => {
  const faults = new Set(), boxes = [], root = document.documentElement;
  for (const details of document.querySelectorAll("details")) details.open = true;
  scrollTo(0, 0);
  if (root.scrollWidth > root.clientWidth) faults.add("the page scrolls sideways");

  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, text = node.data.trim().slice(0, 60), parent = node.parentElement;
    if (!text || parent.closest("script, style, title, option")) continue;
    if (!parent.checkVisibility({ visibilityProperty: true })) continue;
    const range = document.createRange();
    range.selectNodeContents(node);
    for (const rect of range.getClientRects()) {
      if (rect.width < 1) continue;
      if (parent.closest("svg") && rect.height < 8) faults.add(`tiny: ${text}`);
      // A line's box is taller than its letters.
      const slack = Math.min(rect.height, rect.width) * 0.15;
      const box = { text, node, left: rect.left, right: rect.right, top: rect.top + slack, bottom: rect.bottom - slack };
      for (let around = parent; around; around = around.parentElement) {
        const style = getComputedStyle(around), edge = around.getBoundingClientRect();
        if (around !== root && style.overflowX === "visible" && style.overflowY === "visible") continue;
        // A reader can scroll to what lies to the right or below, but never to the left or above.
        const scrolls = /auto|scroll/.test(style.overflowX + style.overflowY);
        const before = box.left < edge.left - around.scrollLeft - 1 || box.top < edge.top - around.scrollTop - 1;
        const after = box.right > edge.right + 1 || box.bottom > edge.bottom + 1;
        if (before || (after && !scrolls)) faults.add(`clipped: ${text}`);
        if (scrolls) {
          box.scroller = around;
          box.isOutOfView = after;
          break;
        }
      }
      boxes.push(box);
    }
  }

  boxes.sort((a, b) => a.top - b.top);
  boxes.forEach((a, index) => {
    for (let next = index + 1; next < boxes.length && boxes[next].top < a.bottom - 1; next++) {
      const b = boxes[next];
      if (a.node === b.node || (a.scroller !== b.scroller && (a.isOutOfView || b.isOutOfView))) continue;
      if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1) faults.add(`overlap: ${a.text} | ${b.text}`);
    }
  });
  return [...faults];
}
