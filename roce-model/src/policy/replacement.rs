//! Tells a new policy from a file that was emptied or cut short by accident.
//!
//! Both are valid TOML, and would quietly bring the defaults back.

use std::path::Path;

use anyhow::{Result, ensure};

use super::Policy;

fn is_blank(text: &str) -> bool {
    text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'))
}

impl Policy {
    /// Whether it came from a file with nothing in it. `/dev/null` asks for the default on purpose.
    pub fn is_from_blank_file(&self) -> bool {
        is_blank(&self.text) && self.path.as_deref() != Some(Path::new("/dev/null"))
    }

    /// Fails if this is what is left of a file that lost its content.
    pub fn check_replaces(&self, in_force: &Self) -> Result<()> {
        ensure!(
            !self.is_from_blank_file() || is_blank(&in_force.text),
            "the new policy is blank. To go back to the defaults, write a line `[roce]`"
        );
        if self.text.is_empty() {
            return Ok(());
        }
        let ends_within_a_line = self
            .lost_end_of(in_force)
            .is_some_and(|lost| !self.text.ends_with('\n') && !lost.starts_with('\n'));
        ensure!(
            !ends_within_a_line,
            "the new policy is the old one, cut off within a line. If that is meant, end the line"
        );
        Ok(())
    }

    /// The stricter test for a file that an agent takes up unasked, after `earlier`.
    pub fn check_follows(&self, earlier: &Self) -> Result<()> {
        self.check_replaces(earlier)?;
        if self.path != earlier.path {
            return Ok(());
        }
        ensure!(
            !self.lacks_last_settings_of(earlier),
            "the new policy is the old one without its last settings, as if its writer had \
             failed. If that is meant, send SIGHUP"
        );
        // A number is the only value that is still valid when it is cut.
        ensure!(
            !(earlier.text.ends_with('\n') && self.text.ends_with(|c: char| c.is_ascii_digit())),
            "the new policy ends within a number, as if its writer had failed. If that is meant, \
             end the line or send SIGHUP"
        );
        Ok(())
    }

    /// Whether this is the policy in force without its last lines, and these were more than rules.
    fn lacks_last_settings_of(&self, in_force: &Self) -> bool {
        let has_same_settings = self.mode == in_force.mode
            && self.roce == in_force.roce
            && self.host == in_force.host
            && self.thresholds == in_force.thresholds;
        let lacks_whole_rules_only = has_same_settings && in_force.rules.starts_with(&self.rules);
        self.lost_end_of(in_force).is_some() && !lacks_whole_rules_only
    }

    fn lost_end_of<'a>(&self, in_force: &'a Self) -> Option<&'a str> {
        in_force.text.strip_prefix(&self.text).filter(|lost| !is_blank(lost))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_of_a_policy_changes_more_than_its_last_rules() {
        let text = "# Site policy\nmode = \"drop\"\n[roce]\ndscp = 24\nallow = [48]\n\n\
                    [[rule]]\nprotocol = \"tcp\"\ndscp = 18\nport = 4420\n";
        let in_force = Policy::parse(text, "old").unwrap();
        let mut taken = 0;
        for cut in (0..text.len()).filter_map(|end| Policy::parse(&text[..end], "new").ok()) {
            if cut.check_replaces(&in_force).is_ok() && !cut.lacks_last_settings_of(&in_force) {
                assert_eq!((cut.mode, &cut.roce), (in_force.mode, &in_force.roce), "{}", cut.text);
                assert!(in_force.rules.starts_with(&cut.rules), "{}", cut.text);
                taken += 1;
            }
        }
        assert!(taken > 0);
    }
}
