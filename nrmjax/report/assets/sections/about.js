// The last section: the fit's own notes, its data and its settings.

function setUpAbout() {
  fill(byId("notes"), DATA.notes.map((note) => h("li", {}, note)));
  fill(byId("coverage"), terms(DATA.coverage));
  fill(byId("settings"), terms(DATA.settings));
  fill(byId("footer"), `Made with nrmjax ${DATA.version}.`);
}
