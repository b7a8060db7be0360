//! A user-defined label on an exchange, written as `key=value`.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag {
    pub key: String,
    pub value: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected key=value")]
pub struct InvalidTag;

impl Tag {
    /// Parses one element of a header's list. Whitespace around the key and the value is ignored
    /// and the value is optional, because a request is never rejected for its tags.
    pub fn from_header_element(element: &str) -> Option<Self> {
        let (key, value) = element.split_once('=').unwrap_or((element, ""));
        Self::new(key.trim(), value.trim()).ok()
    }

    fn new(key: &str, value: &str) -> Result<Self, InvalidTag> {
        if key.is_empty() {
            return Err(InvalidTag);
        }
        Ok(Self { key: key.to_owned(), value: value.to_owned() })
    }
}

impl FromStr for Tag {
    type Err = InvalidTag;

    fn from_str(text: &str) -> Result<Self, InvalidTag> {
        let (key, value) = text.split_once('=').ok_or(InvalidTag)?;
        Self::new(key, value)
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

impl From<Tag> for (String, String) {
    fn from(tag: Tag) -> Self {
        (tag.key, tag.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_is_split_at_the_first_equals_sign() {
        let tag: Tag = "query=a=b".parse().unwrap();
        assert_eq!((&*tag.key, &*tag.value), ("query", "a=b"));
        assert_eq!(tag.to_string(), "query=a=b");
        for text in ["", "key", "=value"] {
            assert_eq!(text.parse::<Tag>(), Err(InvalidTag), "{text}");
        }
    }

    #[test]
    fn a_header_element_is_trimmed_and_needs_only_a_key() {
        assert_eq!(Tag::from_header_element(" team = search "), "team=search".parse().ok());
        assert_eq!(Tag::from_header_element("canary"), "canary=".parse().ok());
        assert_eq!(Tag::from_header_element(" =value"), None);
    }
}
