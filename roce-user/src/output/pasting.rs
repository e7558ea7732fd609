//! Makes the commands in a fix safe to paste.
//!
//! A bare `rocemark apply` after `check host --policy FILE` would put the node in another class.

use std::path::Path;

use roce_model::text::quoted;

const PROGRAM: &str = "rocemark ";

/// What a printed command must repeat of the one that printed it.
#[derive(Clone, Debug, Default)]
pub struct CommandOptions {
    pin_dir: String,
    shared: String,
    exclude: String,
    root: String,
}

impl CommandOptions {
    pub fn set_policy(&mut self, path: &Path) {
        // A pipe cannot be read again, so the user must fill the name in.
        let is_lasting = path.is_file() || path == Path::new("/dev/null");
        let name = if is_lasting { quoted(&path.to_string_lossy()) } else { "FILE".into() };
        self.shared += &format!(" --policy {name}");
    }

    pub fn set_root(&mut self, root: &Path) {
        self.root = quoted(&root.to_string_lossy());
        self.shared += &format!(" --root {}", self.root);
    }

    pub fn set_pin_dir(&mut self, directory: &Path) {
        self.pin_dir = format!(" --pin-dir {}", quoted(&directory.to_string_lossy()));
    }

    pub fn set_excluded(&mut self, devices: &[String]) {
        self.exclude =
            devices.iter().map(|device| format!(" --exclude {}", quoted(device))).collect();
    }

    /// `text`, with the options in each rocemark command.
    pub fn add_to(&self, text: &str) -> String {
        let mut parts = text.split(PROGRAM);
        let mut completed = parts.next().unwrap_or_default().to_owned();
        for arguments in parts {
            let (options, words) = self.options_of(arguments);
            let (command, rest) = arguments.split_at(end_of_words(arguments, words));
            completed.extend([PROGRAM, command, &options, rest]);
        }
        // What is rendered for a tree belongs in that tree.
        completed.replace(" > /etc/", &format!(" > {}/etc/", self.root))
    }

    /// The options for the command that `arguments` start with, and how many words name it.
    fn options_of(&self, arguments: &str) -> (String, usize) {
        match &arguments[..end_of_words(arguments, 1)] {
            "apply" => (format!("{}{}", self.shared, self.exclude), 1),
            "exec" | "nic" | "qps" => (self.shared.clone(), 1),
            "check" | "render" => (self.shared.clone(), 2),
            // This command enforces a policy, so it must be given the same one as this run.
            "attach" if arguments.starts_with("attach --rdma --mode") => {
                (format!("{}{}{}", self.pin_dir, self.shared, self.exclude), 1)
            }
            "attach" | "status" | "flows" => (self.pin_dir.clone(), 1),
            _ => (String::new(), 0),
        }
    }
}

/// Where the first `count` words of a command end, or the command itself if that comes first.
fn end_of_words(command: &str, count: usize) -> usize {
    let mut spaces = 0;
    let is_end = |c: char| {
        spaces += usize::from(c == ' ');
        spaces >= count || !(c.is_ascii_alphanumeric() || c == ' ')
    };
    command.find(is_end).unwrap_or(command.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_rendered_for_a_tree_goes_into_that_tree() {
        let fix = "rocemark render sysctl > /etc/sysctl.d/99-rocemark.conf";
        let mut options = CommandOptions::default();
        assert_eq!(options.add_to(fix), fix);
        options.set_root(Path::new("/a tree"));
        options.set_policy(Path::new("/dev/null"));
        assert_eq!(
            options.add_to(fix),
            "rocemark render sysctl --root '/a tree' --policy /dev/null > \
             '/a tree'/etc/sysctl.d/99-rocemark.conf"
        );
    }
}
