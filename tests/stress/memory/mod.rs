//! Inputs of hundreds of megabytes, under a cap on memory. Unoptimised code would take minutes.

mod checks;
mod inputs;
