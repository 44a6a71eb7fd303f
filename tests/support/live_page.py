"""What the tests of the live page do with it."""

NO_ANSWER = "The server is not answering."
# What the browser finds at the top and the bottom of a line is what a person sees there.
LAST_LINE_IS_IN_SIGHT = """element => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    let last = null;
    while (walker.nextNode()) if (walker.currentNode.data.trim()) last = walker.currentNode;
    if (!last) return false;
    const end = last.data.trimEnd().length;
    const range = new Range();
    range.setStart(last, end - 1);
    range.setEnd(last, end);
    const { left, right, top, bottom } = range.getBoundingClientRect();
    return [top + 1, bottom - 1].every(y => element.contains(document.elementFromPoint((left + right) / 2, y)));
}"""


def visit(page, server, path="/expert-cache/view"):
    return page.goto(f"http://127.0.0.1:{server.port}{path}")


def shows_last_line(locator):
    return locator.evaluate(LAST_LINE_IS_IN_SIGHT)


def expect_last_line_in_sight(locator):
    locator.page.wait_for_function(LAST_LINE_IS_IN_SIGHT, arg=locator.element_handle())
