//! A model's Markdown as HTML, for the page's chat. Nothing in the text can become markup of its own.

use anyhow::{Result, ensure};
use pulldown_cmark::{CowStr, Event, Options, Parser, Tag, TagEnd, html};

const MOST_BYTES: usize = 1 << 20;
const LINK_SCHEMES: [&str; 3] = ["https://", "http://", "mailto:"];

fn is_safe_address(address: &str) -> bool {
    LINK_SCHEMES
        .iter()
        .any(|scheme| address.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)))
}

/// An image would be fetched without being asked for, so it becomes a link. A link that could run a script becomes text.
#[derive(Default)]
struct Tamer {
    /// For each link that is open, whether it was kept.
    links: Vec<bool>,
}

impl Tamer {
    fn tame<'a>(&mut self, event: Event<'a>) -> Option<Event<'a>> {
        match event {
            Event::Start(Tag::HtmlBlock) => Some(Event::Start(Tag::Paragraph)),
            Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::Paragraph)),
            Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
            // Models end a line where they mean one to end.
            Event::SoftBreak => Some(Event::HardBreak),
            Event::Start(Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. }) => {
                let is_kept = is_safe_address(&dest_url);
                self.links.push(is_kept);
                let link = Tag::Link { link_type, dest_url, title: CowStr::Borrowed(""), id: CowStr::Borrowed("") };
                is_kept.then_some(Event::Start(link))
            }
            Event::End(TagEnd::Link | TagEnd::Image) => self.links.pop()?.then_some(Event::End(TagEnd::Link)),
            other => Some(other),
        }
    }
}

pub(crate) fn render(text: &str) -> Result<String> {
    ensure!(text.len() <= MOST_BYTES, "the text has {} bytes: the limit is {MOST_BYTES}", text.len());
    let mut tamer = Tamer::default();
    let events = Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    let mut page = String::new();
    html::push_html(&mut page, events.filter_map(|event| tamer.tame(event)));
    Ok(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_is_rendered() {
        assert_eq!(render("**a**\n`<b>`").unwrap(), "<p><strong>a</strong><br />\n<code>&lt;b&gt;</code></p>\n");
        assert_eq!(render("![a](https://b.example/c)").unwrap(), "<p><a href=\"https://b.example/c\">a</a></p>\n");
    }

    #[test]
    fn nothing_becomes_markup_or_a_script() {
        for text in [
            "<script>a</script>",
            "b <img src=x onerror=a>",
            "[a](javascript:b) [a](JaVaScRiPt&colon;b) <javascript:b> ![a](data:text/html,b)",
            "[a]: javascript:b\n\n[a]",
            "```\"><img src=x>\na\n```",
        ] {
            let page = render(text).unwrap();
            assert!(["<script", "<img", "<a "].iter().all(|tag| !page.contains(tag)), "{page}");
        }
        assert!(render("[a](https://b\"onclick=c)").unwrap().contains("b%22onclick"));
        assert!(render(&"a".repeat(MOST_BYTES + 1)).is_err());
    }
}
