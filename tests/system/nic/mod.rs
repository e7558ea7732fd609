//! Counters of ports and of queue pairs.

mod counters;
