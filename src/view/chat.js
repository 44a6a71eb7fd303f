// A small chat over the server's OpenAI route. The conversation lives in this page alone.

// The JSON of each server-sent event.
async function* eventsOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read();
    if (done) throw new ServerError("The answer broke off.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

function addParagraph(kind, text = "") {
  const paragraph = make("p", text);
  paragraph.className = kind;
  element("messages").append(paragraph);
  return paragraph;
}

// Makes a change, and follows it unless the reader has scrolled up.
function following(change) {
  const log = element("messages");
  const wasAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
  change();
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
}

class Chat {
  messages = [];
  // Of the answer under way, if there is one.
  stopper = null;

  async send() {
    const content = element("message").value.trim();
    if (!content || this.stopper) return;
    const messages = this.messages;
    const question = { role: "user", content };
    element("message").value = "";
    addParagraph("user", content);
    const parts = { thought: addParagraph("note"), answer: addParagraph("assistant"), note: addParagraph("note", "…") };
    parts.note.scrollIntoView({ block: "nearest" });
    this.setStopper(new AbortController());
    try {
      await this.stream([...messages, question], parts);
    } catch (error) {
      parts.note.textContent = this.stopper.signal.aborted ? "Stopped." : explain(error);
    }
    this.setStopper(null);
    const answer = parts.answer.textContent;
    if (answer) {
      messages.push(question, { role: "assistant", content: answer });
    } else if (messages === this.messages) {
      // Templates need turns to alternate, so an unanswered question goes back to be sent again.
      element("message").value ||= content;
    }
  }

  async stream(messages, parts) {
    const reply = await request("../v1/chat/completions", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ model: chosenModel ?? undefined, messages, stream: true }),
      signal: this.stopper.signal,
    });
    for await (const { error, choices, timings } of eventsOf(reply)) {
      if (error) throw new ServerError(error.message);
      following(() => {
        parts.thought.append(choices?.[0]?.delta.reasoning_content ?? "");
        parts.answer.append(choices?.[0]?.delta.content ?? "");
        if (timings) parts.note.textContent = `${timings.predicted_n} tokens, ${timings.predicted_per_second?.toFixed(1)} a second`;
      });
    }
  }

  setStopper(stopper) {
    this.stopper = stopper;
    element("send").hidden = stopper !== null;
    element("stop").hidden = stopper === null;
  }

  stop() {
    this.stopper?.abort();
  }

  forget() {
    this.stop();
    this.messages = [];
    element("messages").replaceChildren();
  }
}
