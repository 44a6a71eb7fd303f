// The box of turns. It keeps its last line in sight, unless the reader has scrolled up.
const NEAR_END_PIXELS = 8;

class Log {
  box = element("messages");
  turns = element("turns");
  isFollowing = true;
  lastTop = 0;

  constructor() {
    this.box.onscroll = () => this.noteScroll();
    const observer = new ResizeObserver(() => this.follow());
    observer.observe(this.box);
    observer.observe(this.turns);
  }

  add(turn) {
    this.turns.append(turn.element);
    this.isFollowing = true;
  }

  clear() {
    this.turns.replaceChildren();
  }

  // Text that grows also leaves the end out of sight, so only a move upwards counts as the reader's.
  noteScroll() {
    const { scrollTop, clientHeight, scrollHeight } = this.box;
    if (scrollTop + clientHeight >= scrollHeight - NEAR_END_PIXELS) this.isFollowing = true;
    else if (scrollTop < this.lastTop) this.isFollowing = false;
    this.lastTop = scrollTop;
  }

  follow() {
    if (!this.isFollowing) return;
    this.box.scrollTop = this.box.scrollHeight;
    this.lastTop = this.box.scrollTop;
  }
}
