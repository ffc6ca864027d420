//! The options that fio echoes in its JSON.
//!
//! The echo is not a job file. It lacks the defaults. Some versions leave out a flag that has no
//! value, such as `group_reporting`, or a global `numjobs`. All the `[global]` sections are run
//! together, so nothing says which of them a job came after.

use std::fmt;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

/// A longer name or value is cut, so that a row always fits in a message.
const MAX_TEXT_CHARS: usize = 500;

/// fio has about this many options in all.
const MAX_OPTIONS: usize = 500;

/// A JSON object of options, in order. A name may come more than once.
#[derive(Debug, Default, PartialEq)]
pub(super) struct OptionList(Vec<(String, String)>);

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "`global options` is neither an object nor a list of objects")]
pub(super) enum GlobalOptions {
    Shared(OptionList),
    /// With several `--client`s, newer versions give a list, in which each item has a `hostname`.
    ByHost(Vec<OptionList>),
}

/// The options that apply to one job, in the order in which fio set them.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct JobOptions(IndexMap<String, String>);

impl<'de> Deserialize<'de> for OptionList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for OptionList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of options")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, Value>()? {
            let value = match value {
                Value::String(text) => text,
                Value::Null => String::new(),
                other => other.to_string(),
            };
            if self.0.len() < MAX_OPTIONS {
                self.0.push((cut(&name, MAX_TEXT_CHARS), cut(&value, MAX_TEXT_CHARS)));
            }
        }
        Ok(self)
    }
}

/// Returns at most `max_chars` characters of `text`. The last is `…` if the text was longer.
pub(super) fn cut(text: &str, max_chars: usize) -> String {
    if text.chars().nth(max_chars).is_none() {
        return text.to_owned();
    }
    text.chars().take(max_chars - 1).chain(['…']).collect()
}

impl OptionList {
    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().rfind(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }
}

impl GlobalOptions {
    fn of_host(&self, host: Option<&str>) -> Option<&OptionList> {
        let is_of_host = |list: &&OptionList| {
            list.0.iter().any(|(name, value)| name == "hostname" && Some(value.as_str()) == host)
        };
        match self {
            Self::Shared(list) => Some(list),
            Self::ByHost(lists) => lists.iter().find(is_of_host),
        }
    }
}

impl JobOptions {
    pub fn to_pairs(&self) -> Vec<(String, String)> {
        self.0.clone().into_iter().collect()
    }

    /// Combines a job's `own` options with the `global` ones of its `host`.
    pub fn new(
        global: Option<&GlobalOptions>,
        own: Option<&OptionList>,
        host: Option<&str>,
    ) -> Self {
        let mut options = IndexMap::<String, String>::new();
        let global = global.and_then(|global| global.of_host(host));
        for (name, value) in global.iter().flat_map(|list| &list.0) {
            if host.is_some() && matches!(name.as_str(), "hostname" | "port") {
                continue;
            }
            // Either of two global values may be the job's. Together they parse as neither, so the
            // setting stays unknown.
            let known = options.entry(name.clone()).or_insert_with(|| value.clone());
            if !known.split(" or ").any(|earlier| earlier == value) {
                *known = cut(&format!("{known} or {value}"), MAX_TEXT_CHARS);
            }
        }
        for (name, value) in own.iter().flat_map(|list| &list.0) {
            options.shift_remove(name);
            options.insert(name.clone(), value.clone());
        }
        Self(options)
    }

    /// Whether fio recorded no options, as it did not before version 2.3.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Returns the name and the value of whichever of these options was set last.
    pub fn last_of(&self, names: &[&str]) -> Option<(&str, &str)> {
        self.iter().rfind(|(name, _)| names.contains(name))
    }

    /// Whether the option is there, with a value other than one that turns it off.
    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| !matches!(value, "0" | "none" | "null"))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}
