//! Naming the cause, from each kind of evidence.

mod busy;
mod changes;
mod collectives;
mod fabrics;
mod inputs;
mod jobs;
mod logs;
mod nodes;
mod one_model;
mod pace;
mod pastes;
mod place_and_time;
mod ports;
mod simulated;
mod switch_counters;
mod tables;
mod ticket;
mod trace;
mod words;
