//! Naming the cause, from each kind of evidence.

mod prometheus;
