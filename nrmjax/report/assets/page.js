// Start the sections, and draw them again for a new address, a new width, or paper.

setUpLeaderboard();
setUpProfile();
setUpOverlap();
setUpPair();
setUpMeasurement();
setUpBenchmarks();
setUpItems();
setUpAbout();
for (const anchor of document.querySelectorAll("nav a, #opening a")) leadTo(anchor, anchor.hash.slice(1));
followAddress();
addEventListener("popstate", followAddress);

let drawnWidth = document.body.clientWidth;
addEventListener("resize", () => {
  if (printing || drawnWidth === document.body.clientWidth) return;
  drawnWidth = document.body.clientWidth;
  refresh(true);
});

function setPrinting(now) {
  if (printing === now) return;
  printing = now;
  refresh(true);
}
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("print").addEventListener("change", ({ matches }) => setPrinting(matches));
