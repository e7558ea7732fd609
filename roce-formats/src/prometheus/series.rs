//! One series of an answer. A fleet's answer has hundreds of thousands.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use smallvec::SmallVec;

#[derive(Deserialize)]
pub struct TimeSeries {
    #[serde(rename = "metric")]
    labels: Labels,
    #[serde(default)]
    pub values: Vec<(f64, Sample)>,
    /// That of an instant query, until it is moved to `values`.
    pub(super) value: Option<(f64, Sample)>,
}

impl TimeSeries {
    pub fn label(&self, name: &str) -> &str {
        let Labels { text, ends } = &self.labels;
        let mut start = 0;
        for &[name_end, end] in ends {
            let (name_end, end) = (name_end as usize, end as usize);
            if &text[start..name_end] == name {
                return &text[name_end..end];
            }
            start = end;
        }
        ""
    }

    pub fn last(&self) -> Option<f64> {
        self.values.last().map(|(_, sample)| sample.0).filter(|value| value.is_finite())
    }
}

/// Names and values in one text, as a map of strings would take ten allocations.
#[derive(Default)]
struct Labels {
    text: String,
    /// Where each name ends, and its value. An answer is shorter than 4 GiB.
    ends: SmallVec<[[u32; 2]; 4]>,
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Labels {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("labels")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((name, value)) = map.next_entry::<String, String>()? {
            self.ends.push([name, value].map(|part| {
                self.text.push_str(&part);
                self.text.len() as u32
            }));
        }
        Ok(self)
    }
}

/// The API writes numbers as text.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Sample(pub f64);

impl TryFrom<String> for Sample {
    type Error = std::num::ParseFloatError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}
