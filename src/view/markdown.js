// A model's Markdown, as elements. The server renders it (markdown.rs), and lets nothing in the text become markup.
class MarkdownBox {
  element = makeWithClass("div", "assistant");
  wanted = "";
  shown = "";
  isRendering = false;

  // One request is under way at a time, so a fast model's tokens are rendered several at once.
  async show(text) {
    this.wanted = text;
    if (this.isRendering) return;
    this.isRendering = true;
    while (this.shown !== this.wanted) await this.render(this.wanted);
    this.isRendering = false;
  }

  async render(text) {
    try {
      const reply = await request("markdown", { method: "POST", body: text, signal: AbortSignal.timeout(PATIENCE_MS) });
      this.element.innerHTML = await reply.text();
    } catch {
      // An answer must outlast its server.
      this.element.replaceChildren(makeWithClass("p", "plain", text));
    }
    this.shown = text;
    for (const link of this.element.querySelectorAll("a")) {
      link.target = "_blank";
      link.rel = "noreferrer";
    }
  }
}
