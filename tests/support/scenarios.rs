//! Simulated fabrics with planted causes, and how an answer is scored against them.

use std::collections::BTreeSet;
use std::path::Path;

use super::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Inputs {
    Counters,
    Captures,
    All,
}

pub struct Simulated {
    pub name: String,
    pub truth: Value,
    files: Vec<String>,
}

pub fn causes_of(arguments: &str) -> Vec<Value> {
    Records::of(&format!("why {arguments}"))
        .all(json!({"type": "cause"}))
        .into_iter()
        .cloned()
        .collect()
}

impl Simulated {
    pub fn all_in(folder: &Path) -> Vec<Self> {
        let read = |path: String| {
            let truth = std::fs::read(format!("{path}/truth.json")).ok()?;
            let name = path.rsplit('/').next()?.into();
            Some(Self {
                name,
                truth: serde_json::from_slice(&truth).unwrap(),
                files: files_in(path.as_ref()),
            })
        };
        files_in(folder).into_iter().filter_map(read).collect()
    }

    pub fn files(&self, inputs: Inputs) -> Vec<&str> {
        let is_wanted = |file: &&str| match inputs {
            _ if file.contains("links.csv") => true,
            Inputs::Counters => file.contains("counters.csv"),
            Inputs::Captures => file.contains(".pcap"),
            Inputs::All => !file.ends_with("truth.json"),
        };
        self.files.iter().map(String::as_str).filter(is_wanted).collect()
    }

    pub fn causes(&self, inputs: Inputs) -> Vec<Value> {
        causes_of(&self.files(inputs).join(" "))
    }

    pub fn planted(&self) -> &[Value] {
        self.truth["causes"].as_array().unwrap()
    }

    pub fn has_late_rank(&self) -> bool {
        self.planted().iter().any(|cause| cause["id"] == "straggler")
    }

    pub fn is_planted(&self, cause: &Value) -> bool {
        self.planted().iter().any(|planted| is_same(planted, cause))
    }

    /// Whether the planted causes come first, with their places.
    pub fn is_answered_by(&self, causes: &[Value]) -> bool {
        let first = &causes[..causes.len().min(self.planted().len())];
        self.planted().iter().all(|planted| first.iter().any(|cause| is_same(planted, cause)))
    }

    pub fn has_its_ids_in(&self, causes: &[Value]) -> bool {
        let first = &causes[..causes.len().min(self.planted().len())];
        self.planted().iter().all(|planted| first.iter().any(|cause| cause["id"] == planted["id"]))
    }

    /// A healthy fabric has no cause. Under background traffic, short collisions really happen.
    pub fn has_false_alarm_in(&self, causes: &[Value]) -> bool {
        let is_collision = |cause: &Value| {
            ["incast", "ecmp-collision", "oversubscribed", "congestion"]
                .iter()
                .any(|id| cause["id"] == *id)
        };
        causes.iter().any(|cause| self.truth["background"] == false || !is_collision(cause))
    }

    /// The true victims among those named, those named, and the true ones.
    pub fn victims_in(&self, causes: &[Value]) -> [usize; 3] {
        let key = |flow: &Value| ["src", "dst", "dest_qp"].map(|field| flow[field].to_string());
        let flows = self.truth["flows"].as_array().unwrap().iter();
        let real: BTreeSet<_> = flows.filter(|flow| flow["role"] == "victim").map(key).collect();
        let named: BTreeSet<_> =
            causes.iter().flat_map(|cause| cause["victims"].as_array().unwrap()).map(key).collect();
        [real.intersection(&named).count(), named.len(), real.len()]
    }
}

pub fn is_same(planted: &Value, cause: &Value) -> bool {
    ["id", "node", "peer"].iter().all(|field| planted[field] == cause[field])
}
