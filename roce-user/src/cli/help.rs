//! What `-h` and `--help` show. The first fits a screen of 80 by 24, and the second has all that
//! acts on a command.

use clap::builder::StyledStr;
use clap::{Arg, Command, CommandFactory, FromArgMatches};

use super::Cli;

/// Each command has a line that is short enough for 80 columns. Its own help says more. `-h` has
/// the lines of the first group, and only the names of the rest.
const JOBS: [(&str, &[(&str, &str)]); 6] = [
    (
        "Start here",
        &[
            ("check", "Is this node fit for a job? Its rails, and one verdict"),
            ("attach", "Load on this node, and enforce the class of RoCE and TCP"),
            ("top", "Watch rails, jobs and flows, with their ECN marks and CNPs"),
            ("why", "The job is slow: name the cause, the place and the victims"),
            ("read", "Show ECN marks, CNPs and loss for each flow of a capture"),
            ("demo", "See it work on any Linux machine, with no RDMA"),
        ],
    ),
    (
        "Look closer",
        &[
            ("nic", "Show the RDMA ports' counters, now or in the past"),
            ("qps", "Show queue pairs with their job, peer and class"),
            ("flows", "Show the flows of what is attached, once"),
            ("status", "Show what is attached"),
            ("probe", "Prove that the class reaches the wire, and survives every path"),
        ],
    ),
    (
        "Collect",
        &[
            ("run", "Stream flows and episodes, serve metrics, keep a history"),
            ("bundle", "Pack this node's evidence, for `why` or a ticket"),
            ("snapshot", "Write this host's settings and counters as JSON"),
        ],
    ),
    (
        "Change",
        &[
            ("apply", "Set this host to the policy, until the next reboot"),
            ("exec", "Start one job in its own class"),
            ("steer", "Spread new queue pairs over the fabric's sound paths"),
            ("detach", "Remove what `attach` put in place"),
        ],
    ),
    (
        "Write",
        &[
            ("render", "Write a policy, or configuration for a host or a switch"),
            ("completions", "Write a shell's completions"),
        ],
    ),
    (
        "Explain",
        &[("tos", "Explain a ToS byte or a DSCP"), ("help", "Print the help of a command")],
    ),
];

const GATE: &str = "problems fail-on strict";

/// A command, the common options that act on it, and the options that its `-h` shows. All commands
/// take all common options, so that a script can give each the same `--root`.
const OPTIONS: [(&str, &[&str], &str); 28] = [
    ("check", &["policy format root", GATE], "quiet"),
    ("check host", &["policy format root", GATE], "exclude policy format problems"),
    ("check job", &["policy format root", GATE], "pid policy format"),
    ("check switch", &["policy format root", GATE], "port dscp policy"),
    ("check manifest", &["policy format root", GATE], "policy format problems"),
    ("check fleet", &["policy format root", GATE], "policy format problems"),
    ("attach", &["policy format root", GATE], "interface rdma mode"),
    ("top", &["policy root"], "interface capture interval"),
    ("why", &["policy format root", GATE], "since baseline job html"),
    ("read", &["policy format root", GATE], "html address problems"),
    ("demo", &["policy format root", GATE], "scenario save"),
    ("nic", &["policy format root", GATE], "interface once duration since"),
    ("qps", &["policy format root", GATE], "once by qp-counters"),
    ("flows", &["policy format root", GATE], "drain address problems sort"),
    ("status", &["format root", GATE], "pin-dir format"),
    ("probe", &["policy format root", GATE], "from dscp"),
    ("probe self", &["policy format root", GATE], "from format fail-on"),
    ("probe serve", &["policy root"], "listen duration"),
    ("run", &["policy format root", GATE], "interface rdma mode duration listen"),
    ("bundle", &["policy root"], "since duration exclude"),
    ("snapshot", &["policy root"], "name lldp-wait exclude"),
    ("apply", &["policy format root problems"], "dry-run revert only-idle yes"),
    ("exec", &["policy root"], "dscp tos"),
    ("steer", &["policy format root", GATE], "from dry-run clear"),
    ("detach", &[], "interface rdma"),
    ("render", &["policy root"], "port"),
    ("completions", &[], ""),
    ("tos", &["policy format root"], "dscp"),
];
/// It acts on all.
const VERBOSE: &str = "verbose";
const SHORT_EXAMPLES: usize = 2;
/// Of an example, without what explains it.
const SHORT_WIDTH: usize = 80;

pub fn parse() -> Cli {
    let mut command = command();
    let matches = command.get_matches_mut();
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.format(&mut command).exit())
}

/// The command line, as its help, its man pages and its completions show it.
pub fn command() -> Command {
    let command = Cli::command();
    let common: Vec<Arg> =
        command.get_arguments().filter(|it| it.is_global_set()).cloned().collect();
    let command = command.mut_subcommands(|own| trimmed(own, "", &common));
    first_page(command.mut_args(|option| option.hide_short_help(true)))
}

fn trimmed(mut command: Command, parent: &str, common: &[Arg]) -> Command {
    let name = format!("{parent}{}", command.get_name());
    let Some((_, acting, short)) = OPTIONS.iter().find(|(own, ..)| *own == name) else {
        return command;
    };
    let is_among =
        |option: &Arg, names: &str| names.split(' ').any(|it| Some(it) == option.get_long());
    for option in common {
        // clap hands a common option down only to a command that has none of its name.
        if command.get_arguments().all(|own| own.get_id() != option.get_id()) {
            let acts = acting.iter().chain([&VERBOSE]).any(|names| is_among(option, names));
            command = command.arg(option.clone().hide(!acts));
        }
    }
    let command = command.mut_args(|option| {
        if option.is_positional() || is_among(&option, short) {
            with_first_clause(option)
        } else {
            option.hide_short_help(true)
        }
    });
    with_first_examples(command).mut_subcommands(|own| trimmed(own, &format!("{name} "), common))
}

fn with_first_clause(option: Arg) -> Arg {
    let Some(help) = option.get_help().map(ToString::to_string) else { return option };
    let end = ["; ", ". ", " [default"].iter().filter_map(|mark| help.find(mark)).min();
    let whole = option.get_long_help().cloned().unwrap_or_else(|| help.clone().into());
    option.long_help(whole).help(help[..end.unwrap_or(help.len())].to_owned())
}

/// Each command's text ends with a heading and its examples, which are indented.
fn with_first_examples(command: Command) -> Command {
    let Some(whole) = command.get_after_help().cloned() else { return command };
    let text = whole.to_string();
    let examples = text.lines().filter(|line| line.starts_with("  ")).take(SHORT_EXAMPLES);
    let fitting = |line: &str| match line[2..].split_once("  ") {
        Some((example, _)) if line.len() > SHORT_WIDTH => format!("\n  {example}"),
        _ => format!("\n{line}"),
    };
    command
        .after_long_help(whole)
        .after_help(format!("Examples:{}", examples.map(fitting).collect::<String>()))
}

fn first_page(command: Command) -> Command {
    let header = command.get_styles().get_header();
    let literal = command.get_styles().get_literal();
    let group = |(job, commands): &(&str, &[(&str, &str)])| {
        let line =
            |(name, line): &(&str, &str)| format!("\n  {literal}{name:12}{literal:#} {line}");
        format!("{header}{job}:{header:#}{}", commands.iter().map(line).collect::<String>())
    };
    let names = |(job, commands): &(&str, &[(&str, &str)])| {
        let names: Vec<&str> = commands.iter().map(|(name, _)| *name).collect();
        format!("\n  {job:12} {literal}{}{literal:#}", names.join("  "))
    };
    let rest: String = JOBS[1..].iter().map(names).collect();
    let short = format!("{}\n\n{header}More:{header:#}{rest}", group(&JOBS[0]));
    let long = JOBS.iter().map(group).collect::<Vec<_>>().join("\n\n");
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{{before-help}}{header}Options:{header:#}\n{{options}}{{after-help}}"
    );
    command.before_help(short).before_long_help(long).help_template(StyledStr::from(template))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_command_is_under_a_job() {
        let mut command = Cli::command();
        command.build();
        let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
        let listed = JOBS.iter().flat_map(|(_, commands)| *commands).map(|(name, _)| *name);
        assert_eq!(listed.collect::<BTreeSet<_>>(), shown.map(Command::get_name).collect());
    }

    #[test]
    fn every_command_has_its_options_chosen_and_fits_a_screen() {
        let mut top = command().term_width(80);
        top.build();
        let (mut unvisited, mut names) = (vec![(String::new(), top)], BTreeSet::new());
        while let Some((name, mut command)) = unvisited.pop() {
            let help = command.render_help().to_string();
            assert!(help.lines().count() <= 24, "{help}");
            assert!(help.lines().all(|line| line.chars().count() <= 80), "{help}");
            let chosen =
                OPTIONS.iter().find(|(own, ..)| *own == name).map_or("", |(.., short)| short);
            for option in chosen.split_whitespace() {
                assert!(help.contains(&format!("--{option}")), "{name} --{option}");
            }
            let own =
                command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
            unvisited.extend(
                own.map(|it| (format!("{name} {}", it.get_name()).trim().into(), it.clone())),
            );
            names.extend((!name.is_empty()).then_some(name));
        }
        assert_eq!(names, OPTIONS.iter().map(|(name, ..)| name.to_string()).collect());
    }
}
