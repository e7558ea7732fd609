//! A kind of finding, as the catalogue has it.

use serde::{Serialize, Serializer};

/// A kind of finding, such as `loss`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    /// Programs rely on it, so it never changes.
    pub id: &'static str,
    pub course: Course,
    /// The statuses that it can have, and when it is raised, in the manual's words.
    pub statuses: &'static str,
    pub raised: &'static str,
}

/// How a kind of finding behaves in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Course {
    /// It holds until someone changes something, and has no episodes.
    Persistent,
    /// It comes and goes, and each event stays in the totals.
    Events,
    /// It comes and goes, and is judged by a share, which calm around it thins out.
    Bursts,
}

impl Kind {
    pub fn has_episodes(&self) -> bool {
        self.course != Course::Persistent
    }
}

/// For the empty record that a CSV header is made from.
impl Default for &Kind {
    fn default() -> Self {
        &Kind { id: "", course: Course::Persistent, statuses: "", raised: "" }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id)
    }
}
