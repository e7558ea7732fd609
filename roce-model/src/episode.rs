//! A finding that lasts.

use crate::Finding;

#[derive(Clone, Debug)]
pub struct Episode {
    /// The finding of its worst interval.
    pub peak: Finding,
    /// When its first interval began, in seconds since the epoch.
    pub start: f64,
    /// When its last interval ended; `None` while it is open.
    pub end: Option<f64>,
}
