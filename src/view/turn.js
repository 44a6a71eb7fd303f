// One question and its answer, as the log shows them.
const CUT_OFF =
  "The answer was cut off, as it reached the server's limit on the context (-c) or on an answer (-n). " +
  "Start a new chat, or restart the server with a higher limit.";

class Turn {
  thoughtText = make("p");
  thoughtBox = makeWithClass("details", "thought", make("summary", "Thoughts"), this.thoughtText);
  answerBox = new MarkdownBox();
  noteLine = makeWithClass("p", "note");
  problemLine = makeWithClass("p", "problem");
  isDrawDue = false;

  // `texts` is all that has to be kept to show the turn again.
  constructor(texts) {
    this.texts = { thought: "", answer: "", note: "…", problem: "", isOver: false, ...texts };
    const question = makeWithClass("p", "user", texts.question);
    this.element = make("div", question, this.thoughtBox, this.answerBox.element, this.noteLine, this.problemLine);
    this.thoughtBox.open = true;
    this.problemLine.role = "alert";
    this.draw();
  }

  add({ choices, timings }) {
    const choice = choices?.[0];
    this.texts.thought += choice?.delta.reasoning_content ?? "";
    this.texts.answer += choice?.delta.content ?? "";
    if (choice?.finish_reason === "length") this.texts.problem = CUT_OFF;
    if (timings)
      this.texts.note = `${timings.predicted_n} tokens, ${timings.predicted_per_second?.toFixed(1)} a second`;
    this.drawSoon();
  }

  end(texts) {
    Object.assign(this.texts, texts, { isOver: true });
    this.draw();
  }

  // The whole answer is rendered each time, which is too slow to do for every token of a fast model.
  drawSoon() {
    if (this.isDrawDue) return;
    this.isDrawDue = true;
    requestAnimationFrame(() => {
      this.isDrawDue = false;
      this.draw();
    });
  }

  draw() {
    const { thought, answer, note, problem, isOver } = this.texts;
    this.thoughtText.append(thought.slice(this.thoughtText.textContent.length));
    this.thoughtText.normalize();
    this.thoughtBox.hidden = !thought;
    if (answer !== this.answerBox.wanted) {
      // The thoughts fold away once, as the answer begins.
      if (!this.answerBox.wanted) this.thoughtBox.open = false;
      this.answerBox.show(answer);
    }
    this.noteLine.textContent = note;
    this.noteLine.hidden = !note;
    this.problemLine.textContent = problem;
    this.problemLine.hidden = !problem;
    // A screen reader would otherwise start the answer again at every token.
    this.element.ariaBusy = String(!isOver);
  }
}
