//! What holds for all commands: output, limits and the manual.

mod docs;
mod first_use;
mod fixes;
mod limits;
mod listing;
mod output;
mod presentation;
mod words;
