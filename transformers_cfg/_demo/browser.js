// The part of the playground that runs in the browser.
window.playground = {
  clicks: 0,
  settingsOfRun: new Map(),

  nextClick() {
    return ++this.clicks;
  },

  startRun(settings) {
    this.settingsOfRun.set(this.nextClick(), JSON.stringify(settings));
    return [this.clicks, ...settings];
  },

  isOutOfDate(shownRun, settings) {
    return shownRun > 0 && this.settingsOfRun.get(shownRun) !== JSON.stringify(settings);
  },

  // Gradio reloads the page after a loss of connection, and sends no events until then. So the
  // fields are read from the document as it goes away. Session storage is separate for each tab.
  restoreDraft(defaults) {
    const save = () => sessionStorage.setItem("draft", JSON.stringify(this.readDraft()));
    window.addEventListener("pagehide", save);
    document.addEventListener("visibilitychange", save); // a phone may discard a hidden tab
    return JSON.parse(sessionStorage.getItem("draft")) ?? defaults;
  },

  // In the order of `draft` in page.py.
  readDraft() {
    const field = (id) => document.querySelector(`#${id} :is(input, textarea)`);
    // The editor keeps only its visible lines in the document.
    const editor = document.querySelector("#grammar .cm-content").cmTile.root.view;
    return [
      document.querySelector("#format :checked").value,
      editor.state.doc.toString(),
      field("prompt").value,
      field("max-tokens").valueAsNumber,
      field("temperature").valueAsNumber,
      field("beam-count")?.valueAsNumber ?? 1,
      field("test").value,
    ];
  },
};
