// A small chat over the server's OpenAI route. The conversation and the draft last as long as the tab.
const CHAT_STORAGE_KEY = `expert-cache-chat ${location.pathname} ${chosenModel ?? ""}`;

class Chat {
  log = new Log();
  turns = [];
  // Of the answer under way, if there is one.
  stopper = null;

  constructor() {
    const saved = JSON.parse(sessionStorage.getItem(CHAT_STORAGE_KEY)) ?? { draft: "", turns: [] };
    element("message").value = saved.draft;
    for (const texts of saved.turns) {
      const turn = this.addTurn(texts);
      if (!texts.isOver) this.endTurn(turn, { note: "Stopped." });
    }
  }

  save() {
    const saved = { draft: element("message").value, turns: this.turns.map(turn => turn.texts) };
    sessionStorage.setItem(CHAT_STORAGE_KEY, JSON.stringify(saved));
  }

  addTurn(texts) {
    const turn = new Turn(texts);
    this.turns.push(turn);
    this.log.add(turn);
    return turn;
  }

  endTurn(turn, texts) {
    turn.end(texts);
    const { question, answer } = turn.texts;
    if (!answer && this.turns.includes(turn)) element("message").value ||= question;
  }

  // Templates need roles to alternate, so a question that had no answer is left out.
  messagesUpTo(question) {
    const messages = [];
    for (const { texts } of this.turns.filter(turn => turn.texts.answer)) {
      messages.push({ role: "user", content: texts.question }, { role: "assistant", content: texts.answer });
    }
    return [...messages, { role: "user", content: question }];
  }

  async send() {
    const question = element("message").value.trim();
    if (!question || this.stopper) return;
    const messages = this.messagesUpTo(question);
    const turn = this.addTurn({ question });
    element("message").value = "";
    this.setStopper(new AbortController());
    let ending = {};
    try {
      await this.stream(messages, turn);
    } catch (error) {
      ending = this.stopper.signal.aborted ? { note: "Stopped." } : { note: "", problem: explain(error) };
    }
    this.setStopper(null);
    this.endTurn(turn, ending);
    this.save();
  }

  async stream(messages, turn) {
    const reply = await request("../v1/chat/completions", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ model: chosenModel ?? undefined, messages, stream: true }),
      signal: this.stopper.signal,
    });
    for await (const event of eventsOf(reply)) {
      if (event.error) throw reportedError(event.error);
      turn.add(event);
    }
  }

  // Both buttons stay in place, so a double click on one never reaches the other. `disabled` would drop the focus.
  setStopper(stopper) {
    this.stopper = stopper;
    element("send").ariaDisabled = String(stopper !== null);
    element("stop").ariaDisabled = String(stopper === null);
  }

  stop() {
    this.stopper?.abort();
  }

  forget() {
    this.stop();
    this.turns = [];
    this.log.clear();
    this.save();
  }
}
