//! What holds for all commands: output, limits and the manual.

mod docs;
mod first_use;
mod limits;
mod output;
mod presentation;
