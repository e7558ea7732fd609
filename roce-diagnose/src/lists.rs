//! Sums, groups and names of several flows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use roce_model::Values;
use roce_model::flows::Flow;
use roce_model::text::count;

/// The flows for which `key` has an answer, grouped by it. The most troubled group comes first.
pub fn grouped<'a, K: Ord>(
    flows: &[&'a Flow],
    key: impl Fn(&Flow) -> Option<K>,
) -> Vec<(K, Vec<&'a Flow>)> {
    let mut groups: BTreeMap<K, Vec<&Flow>> = BTreeMap::new();
    for &flow in flows {
        if let Some(key) = key(flow) {
            groups.entry(key).or_default().push(flow);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, flows)| Reverse(flows[0].trouble()));
    groups
}

pub fn sum(flows: &[&Flow], each: impl Fn(&Flow) -> u64) -> u64 {
    flows.iter().fold(0, |sum, flow| sum.saturating_add(each(flow)))
}

pub fn names(flows: &[&Flow]) -> String {
    match flows {
        [] => String::new(),
        [only] => only.name(),
        [first, rest @ ..] => format!("{} and {}", first.name(), count(rest.len(), "other flow")),
    }
}

/// ", in" and the names, or nothing where pairing could not tell which flows are meant.
pub fn in_flows(flows: &[&Flow]) -> String {
    if flows.is_empty() { String::new() } else { format!(", in {}", names(flows)) }
}

pub fn those<'a>(flows: &[&'a Flow], has: impl Fn(&Flow) -> bool) -> Vec<&'a Flow> {
    flows.iter().copied().filter(|flow| has(flow)).collect()
}

/// The counts that are not zero, by name.
pub fn counted(values: &Values) -> String {
    let some = values.iter().filter(|(_, count)| *count > 0);
    let named: Vec<String> =
        some.map(|(series, count)| format!("{} {count}", series.metric.name())).collect();
    named.join(", ")
}
