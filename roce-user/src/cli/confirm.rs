//! Asks before a dangerous change, but only a person: scripts go on as they always did.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

/// Fails if the user declines. With `assume_yes`, or without a terminal, nobody is asked.
pub fn confirm(question: &str, assume_yes: bool) -> Result<()> {
    if assume_yes || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(());
    }
    eprint!("rocemark: {question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let agrees = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    ensure!(agrees, "nothing was changed; --yes skips this question");
    Ok(())
}
