//! What a search matches. It looks at the text of a row as that row is rendered, so it finds any
//! word that is on the screen, and no column can be forgotten.

use maud::Markup;

/// The words that a search asks for. A row must have all of them, in any case.
pub(super) struct Words(Vec<String>);

impl Words {
    pub fn new(search: &str) -> Self {
        Self(search.split_whitespace().map(str::to_lowercase).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether every word is in one of `texts`, which must be in lower case.
    pub fn are_all_in(&self, texts: &[&str]) -> bool {
        self.0.iter().all(|word| texts.iter().any(|text| text.contains(word)))
    }
}

/// Returns the text that a browser shows for `row`, in lower case.
pub(super) fn shown_text(row: &Markup) -> String {
    let mut text = String::with_capacity(row.0.len());
    // Maud escapes every `<` and `>` that is not part of a tag.
    for piece in row.0.split('<').skip(1) {
        let (tag, after_tag) = piece.split_once('>').unwrap_or_default();
        if matches!(tag, "/td" | "/th" | "/div") {
            text.push(' ');
        }
        text += after_tag;
    }
    if text.contains('&') {
        for (escape, character) in [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&amp;", "&")]
        {
            text = text.replace(escape, character);
        }
    }
    text.to_lowercase()
}

#[cfg(test)]
mod tests {
    use maud::html;

    use super::*;

    #[test]
    fn a_row_has_the_words_on_the_screen_and_none_of_its_markup() {
        let row = html! { tr { td.long { a href="/x" { "A<b> &amp;" } } td { "\"Ünï\"" } } };
        assert_eq!(shown_text(&row), "a<b> &amp; \"ünï\" ");
    }
}
