//! What holds for all commands: output, limits and the manual.

mod output;
