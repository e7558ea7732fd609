//! One word has one meaning, in every command.

use std::collections::BTreeMap;

use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn an_option_takes_one_kind_of_value_wherever_it_is() {
    let mut kinds: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
    let mut commands = vec![rocemark::cli::command()];
    while let Some(command) = commands.pop() {
        for option in command.get_arguments() {
            let value = option.get_value_names().filter(|_| option.get_action().takes_values());
            let value = value.map_or(String::new(), |names| names[0].to_string());
            let Some(name) = option.get_long() else { continue };
            kinds.entry(name.into()).or_default().insert(value, command.get_name().into());
        }
        commands.extend(command.get_subcommands().cloned());
    }
    for name in kinds.keys().filter_map(|name| name.strip_prefix("no-")) {
        assert!(!kinds.contains_key(name), "--no-{name} is not the opposite of --{name}");
    }
    // `detach --rdma` undoes `attach --rdma`, however that was given.
    kinds.retain(|name, values| values.len() > 1 && name != "rdma");
    assert!(kinds.is_empty(), "{kinds:?}");
}

#[test]
fn a_command_lists_only_what_acts_on_it_and_takes_the_rest() {
    let help = |command: &str| rocemark(&format!("{command} --help")).ok().out;
    assert!(!help("detach").contains("--policy") && !help("render").contains("--fail-on"));
    assert!(!help("status").contains("--policy") && help("read").contains("--fail-on"));
    rocemark("tos 106 --root / --problems --fail-on warn").ok();
    rocemark("--format json tos 106").ok().records().one(json!({"dscp": 26}));
}

#[test]
fn strict_is_fail_on_fail_everywhere() {
    let tree = Tree::with_rails(2);
    tree.set_policy("[host]\nrails = 4");
    for command in ["nic --once", "why --duration 10ms"] {
        let line = format!("{command} --root {}", tree.root());
        rocemark(&line).ok();
        rocemark(&format!("{line} --strict")).exits(1);
    }
    rocemark(&format!("check host --strict --root {}", tree.root())).exits(1);
    let pins = tree.0.path("pins");
    assert!(!rocemark(&format!("flows --once --pin-dir {pins}")).err.contains("--once"));
}

#[test]
fn snapshot_writes_a_file_as_bundle_does() {
    let tree = Tree::with_rails(1);
    let snapshot = |file: &str| rocemark(&format!("snapshot {file} --root {}", tree.root()));
    let file = tree.0.path("gpu17.json");
    for _ in 0..2 {
        assert_eq!(snapshot(&file).ok().out, "");
    }
    assert!(
        tree.0.read("gpu17.json").contains("ConnectX-7")
            && snapshot("-").ok().out.contains("ConnectX-7")
    );
    snapshot(&tree.0.write("notes", "mine")).refused(&["is no snapshot"]);
    assert_eq!(tree.0.read("notes"), "mine");
}

#[test]
fn a_format_that_a_command_lacks_is_refused() {
    for line in [
        "snapshot --format csv",
        "render env --format json",
        "render sonic --port E --format csv",
        "top --format json",
    ] {
        rocemark(line).refused(&["leave out --format"]);
    }
}

#[test]
fn a_fix_gives_check_switch_its_file() {
    use roce_model::Rocemark::CheckSwitch;
    assert_eq!(roce_model::Fix::from(CheckSwitch).to_string(), "`rocemark check switch FILE`");
    assert_eq!(CheckSwitch.with("-").to_string(), "`rocemark check switch -`");
}
