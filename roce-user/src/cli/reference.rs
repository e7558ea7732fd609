//! The manual's list of commands and options, in Markdown.

use clap::{Arg, Command};

/// Every command that `--help` shows, with the words that follow `rocemark`.
pub fn commands() -> Vec<(String, Command)> {
    fn below(path: &str, command: &Command, found: &mut Vec<(String, Command)>) {
        for command in command.get_subcommands() {
            if !command.is_hide_set() && command.get_name() != "help" {
                let path = format!("{path}{}", command.get_name());
                found.push((path.clone(), command.clone()));
                below(&format!("{path} "), command, found);
            }
        }
    }
    let (mut root, mut found) = (super::command(), Vec::new());
    root.build();
    below("", &root, &mut found);
    found
}

/// An option that several commands describe in the same words is described once, at the end. A
/// command that gives it another meaning describes it itself.
pub fn page() -> String {
    let commands = commands();
    let all = commands.iter().flat_map(|(_, command)| arguments(command));
    let all: Vec<(String, String)> = all.map(|it| (name(it), item(it))).collect();
    let is_shared = |argument: &Arg| {
        let (own, name) = (item(argument), name(argument));
        let uses = |item: &String| all.iter().filter(|(_, other)| other == item).count();
        let wordings = all.iter().filter(|(other, _)| *other == name).map(|(_, item)| item);
        let usual = wordings.max_by_key(|item| uses(item));
        !argument.is_positional() && uses(&own) > 1 && usual == Some(&own)
    };
    let (mut page, mut shared) = (String::new(), Vec::new());
    for (path, command) in &commands {
        page += &format!("## {path}\n\n{}.\n\n", command.get_about().unwrap_or_default());
        let (common, own): (Vec<&Arg>, Vec<&Arg>) =
            arguments(command).partition(|it| is_shared(it));
        let mut list: String = own.into_iter().map(item).collect();

        let names: Vec<String> =
            common.iter().map(|argument| format!("`{}`", name(argument))).collect();
        if !names.is_empty() {
            list += &format!("- [Shared](#shared-options): {}\n", names.join(", "));
        }
        if !list.is_empty() {
            page += &format!("{list}\n");
        }
        shared.extend(common.into_iter().map(|it| (name(it), item(it))));
    }
    shared.sort();
    shared.dedup();
    page += "## Shared options\n\n";
    page.extend(shared.into_iter().map(|(_, item)| item));
    page
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "help")
}

fn name(argument: &Arg) -> String {
    argument.get_long().map_or_else(|| argument.to_string(), |long| format!("--{long}"))
}

fn item(argument: &Arg) -> String {
    let short = argument.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    let mut text = argument.get_long_help().or(argument.get_help()).unwrap_or_default().to_string();
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        let shown = values.iter().filter(|value| !value.is_hide_set());
        let names: Vec<String> = shown.map(|value| format!("`{}`", value.get_name())).collect();
        if !names.is_empty() {
            text += &format!(" ({})", names.join(", "));
        }
        if let [default] = argument.get_default_values() {
            text += &format!(" [default: {}]", default.display());
        }
    }
    format!("- `{short}{argument}`: {}\n", text.trim_start())
}
