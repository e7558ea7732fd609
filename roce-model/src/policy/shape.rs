//! What a node must have: its rails, their speed and their firmware.

use super::section::{Parsed, Section, Value};

/// More than any node has, even with a VF for each plane of each rail.
const MOST_RAILS: i64 = 256;
const MOST_GBPS: i64 = 12_800;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub rails: Option<WantedRails>,
    /// The least that each rail may run at.
    pub speed_gbps: Option<u32>,
    /// Patterns of the versions that a rail may have. With none, any will do.
    pub firmware: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WantedRails {
    Number(usize),
    /// Each is a device, a port or an interface.
    Named(Vec<String>),
}

impl Shape {
    pub(super) fn parse(host: &Section<'_>) -> Parsed<Self> {
        let mut lists = ["rails", "firmware"].into_iter().filter_map(|key| host.get(key));
        if let Some(empty) = lists.find(|list| list.items().is_empty()) {
            return empty.fault("no node has what an empty list asks for: remove the key");
        }
        Ok(Self {
            rails: host.optional("rails", rails)?,
            speed_gbps: host.optional("speed_gbps", speed)?,
            firmware: host.list("firmware", Value::string)?,
        })
    }
}

fn rails(value: Value<'_>) -> Parsed<WantedRails> {
    if value.as_integer().is_some() {
        return value.integer(0..=MOST_RAILS).map(WantedRails::Number);
    }
    let mut names: Vec<String> = Vec::new();
    for item in value.items() {
        match item.as_str().filter(|name| !name.is_empty() && !name.contains(['*', '?', ',', ' ']))
        {
            None => {
                return item.fault(
                    "expected the number of rails, or a list of their whole names, such as \
                     [\"mlx5_0\", \"mlx5_1\"]",
                );
            }
            Some(name) if names.iter().any(|earlier| earlier == name) => {
                return item.fault(format!("{name} is listed twice: is another rail meant?"));
            }
            Some(_) if names.len() == MOST_RAILS as usize => {
                return item.fault(format!("a node can have {MOST_RAILS} rails: list fewer"));
            }
            // NCCL_IB_HCA writes a port so.
            Some(name) => names.push(name.replace(':', "/")),
        }
    }
    Ok(WantedRails::Named(names))
}

fn speed(value: Value<'_>) -> Parsed<u32> {
    value.integer(1..=MOST_GBPS).or_else(|_| value.fault("expected a number of Gb/s, such as 400"))
}
