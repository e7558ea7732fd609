//! Makes the commands in a fix safe to paste.
//!
//! A bare `rocemark apply` after `check host --policy FILE` would put the node in another class.

use std::path::Path;

use roce_model::text::quoted;
use roce_model::{Fix, FixPart, Rocemark};

/// What a printed command must repeat of the one that printed it.
#[derive(Clone, Debug, Default)]
pub struct CommandOptions {
    pin_dir: Vec<String>,
    /// `--policy` and `--root`.
    shared: Vec<String>,
    exclude: Vec<String>,
    root: String,
}

impl CommandOptions {
    pub fn set_policy(&mut self, path: &Path) {
        // A pipe cannot be read again, so the user must fill the name in.
        let is_lasting = path.is_file() || path == Path::new("/dev/null");
        let name = if is_lasting { quoted(&path.to_string_lossy()) } else { "FILE".into() };
        self.shared.push(format!("--policy {name}"));
    }

    pub fn set_root(&mut self, root: &Path) {
        self.root = quoted(&root.to_string_lossy());
        self.shared.push(format!("--root {}", self.root));
    }

    pub fn set_pin_dir(&mut self, directory: &Path) {
        self.pin_dir = vec![format!("--pin-dir {}", quoted(&directory.to_string_lossy()))];
    }

    pub fn set_excluded(&mut self, devices: &[String]) {
        self.exclude =
            devices.iter().map(|device| format!("--exclude {}", quoted(device))).collect();
    }

    /// `fix`, with the options in each rocemark command.
    pub fn add_to(&self, fix: &Fix) -> Fix {
        let mut fix = fix.clone();
        for part in &mut fix.parts {
            let FixPart::Run(invocation) = part else { continue };
            invocation.arguments.splice(..0, self.options_of(invocation.command));
            // What is rendered for a tree belongs in that tree.
            if let Some(file) = &mut invocation.output {
                file.insert_str(0, &self.root);
            }
        }
        fix
    }

    fn options_of(&self, command: Rocemark) -> Vec<String> {
        use Rocemark::*;
        let Self { pin_dir, shared, exclude, .. } = self;
        match command {
            Apply => [&shared[..], exclude].concat(),
            Check | Enforce(_) => [&pin_dir[..], shared, exclude].concat(),
            CheckHost | CheckJob | CheckSwitch | Exec | Nic | Qps | Render(_) => shared.clone(),
            Attach | Flows | Status | Steer => pin_dir.clone(),
            Probe | Run | Snapshot | Why => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_rendered_for_a_tree_goes_into_that_tree() {
        let fix =
            &Rocemark::Render("sysctl").bare().into_file("/etc/sysctl.d/99-rocemark.conf").into();
        let mut options = CommandOptions::default();
        assert_eq!(options.add_to(fix), *fix);
        options.set_root(Path::new("/a tree"));
        options.set_policy(Path::new("/dev/null"));
        assert_eq!(
            options.add_to(fix).to_string(),
            "rocemark render sysctl --root '/a tree' --policy /dev/null > \
             '/a tree'/etc/sysctl.d/99-rocemark.conf"
        );
    }

    #[test]
    fn advice_and_other_commands_are_left_alone() {
        let fix =
            roce_model::fix!["rename 'rocemark apply', or: ", Fix::verbatim("echo 1 > /etc/x")];
        let mut options = CommandOptions::default();
        options.set_root(Path::new("/host"));
        assert_eq!(options.add_to(&fix), fix);
    }
}
