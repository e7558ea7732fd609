//! Walks JSON one level at a time. A tree of a whole file can take a hundred times its size.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The most members that are kept of one object.
const MAX_MEMBERS: usize = 1 << 20;

/// A name in an object, and its value as unparsed text.
pub type Member<'a> = (Cow<'a, str>, &'a RawValue);

/// Whether `value` is an object.
pub fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

/// The members of an object that `is_wanted` picks, in order; none if `value` is no object.
/// Of two with one name the later counts, as in Python's json, with which SONiC loads its files.
pub fn members<'a>(
    value: &'a RawValue,
    is_wanted: impl Fn(&str, &RawValue) -> bool,
) -> serde_json::Result<Vec<Member<'a>>> {
    if !is_object(value) {
        return Ok(Vec::new());
    }
    let mut members = value.deserialize_map(Picker(is_wanted))?;

    let mut later_names = HashSet::new();
    let mut is_last: Vec<bool> =
        members.iter().rev().map(|(name, _)| later_names.insert(name.as_ref())).collect();
    members.retain(|_| is_last.pop() == Some(true));
    Ok(members)
}

/// Borrowed, unless it holds an escape.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct Picker<F>(F);

impl<'a, F: Fn(&str, &RawValue) -> bool> Visitor<'a> for Picker<F> {
    type Value = Vec<Member<'a>>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((Name(name), value)) = object.next_entry()? {
            if !self.0(&name, value) {
                continue;
            }
            if members.len() == MAX_MEMBERS {
                return Err(A::Error::custom(format!(
                    "an object has more than the limit of {MAX_MEMBERS} members"
                )));
            }
            members.push((name, value));
        }
        Ok(members)
    }
}
