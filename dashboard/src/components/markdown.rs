//! Renders a model's Markdown as HTML that executes no scripts and loads no resources.

use std::fmt;

use pulldown_cmark::{Alignment, Event, LinkType, Options, Parser, Tag, TagEnd, html};

pub(crate) struct Markdown(pub String);

impl fmt::Display for Markdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut open_links = Vec::new();
        let sanitize = |event| match event {
            Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
            Event::Start(Tag::HtmlBlock) => Some(Event::Start(Tag::Paragraph)),
            Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::Paragraph)),
            Event::SoftBreak => Some(Event::HardBreak),
            // An image becomes a link to it.
            Event::Start(Tag::Link { dest_url, id, .. } | Tag::Image { dest_url, id, .. }) => {
                let is_web = dest_url.starts_with("https://") || dest_url.starts_with("http://");
                open_links.push(is_web);
                let (link_type, title) = (LinkType::Inline, dest_url.clone());
                is_web.then_some(Event::Start(Tag::Link { link_type, dest_url, title, id }))
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                open_links.pop()?.then_some(Event::End(TagEnd::Link))
            }
            // Alignment would require an inline style.
            Event::Start(Tag::Table(columns)) => {
                Some(Event::Start(Tag::Table(vec![Alignment::None; columns.len()])))
            }
            event => Some(event),
        };
        let events =
            Parser::new_ext(&self.0, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
        html::write_html_fmt(f, events.filter_map(sanitize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_formatting_and_web_links_become_markup() {
        for (text, html) in [
            ("**a** <b>b</b>", "<strong>a</strong> &lt;b&gt;b&lt;/b&gt;"),
            ("<script>a</script>", "&lt;script&gt;a&lt;/script&gt;"),
            ("[a](javascript:b) [c](/runs) ![d](//e)", "a c d"),
            ("![a](http://b/c)", r#"<a href="http://b/c" title="http://b/c">a</a>"#),
        ] {
            assert_eq!(Markdown(text.to_owned()).to_string(), format!("<p>{html}</p>\n"));
        }
    }
}
