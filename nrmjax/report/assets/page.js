// Start the sections, and draw them again for a new address, a new width, or paper.

setUpSummary();
setUpLeaderboard();
setUpProfile();
setUpPair();
setUpMeasurement();
setUpBenchmarks();
setUpItems();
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
