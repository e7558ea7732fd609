//! Narrows a query to some of an exporter's series. A server's time goes by the series that it reads.

/// A query holds a selector up to six times, and VictoriaMetrics takes 16 KiB (`-search.maxQueryLen`).
const MOST_BYTES: usize = 2000;
/// For more than one node in so many, one query for all is as quick as many for a few.
const FEW: usize = 4;

/// A matcher of PromQL with its comma, or nothing.
#[derive(Default)]
pub struct Only(String);

impl Only {
    pub fn value(label: &str, value: &str) -> Self {
        Self(format!("{label}={},", quoted(value)))
    }

    /// Together they match the `wanted` ones among so many nodes, and perhaps all the others too.
    pub fn nodes(label: &str, wanted: &[&str], all: usize) -> Vec<Self> {
        if FEW * wanted.len() > all {
            return vec![Self::default()];
        }
        let mut patterns: Vec<String> = Vec::new();
        for node in wanted.iter().map(|node| regex::escape(node)) {
            match patterns.last_mut().filter(|last| last.len() + node.len() < MOST_BYTES) {
                Some(last) => last.extend(["|", &node]),
                None => patterns.push(node),
            }
        }
        patterns.iter().map(|pattern| Self(format!("{label}=~{},", quoted(pattern)))).collect()
    }

    /// `selector` is a metric's name, matchers in braces, or both.
    pub fn of(&self, selector: &str) -> String {
        match (self.0.strip_suffix(','), selector.split_once('{')) {
            (None, _) => selector.into(),
            (Some(matcher), None) => format!("{selector}{{{matcher}}}"),
            (Some(_), Some((name, matchers))) => format!("{name}{{{}{matchers}", self.0),
        }
    }
}

/// PromQL's strings are Go's, which have all of JSON's escapes that serde writes.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
