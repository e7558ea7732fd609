//! The manual's links lead somewhere, and its reference is complete.

use std::path::Path;

use regex::Regex;
use rocemark::cli::reference;

use crate::fixtures::cli_docs::*;
use crate::support::*;

#[test]
fn every_policy_is_valid() {
    let (dir, policies) = (Dir::new(), blocks("toml"));
    assert!(policies.len() >= 2);
    for policy in policies {
        rocemark(&format!("render env --policy {}", dir.write("policy.toml", policy))).ok();
    }
}

fn exists(file: &Path, section: &str) -> bool {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    std::fs::read(file).is_ok_and(|content| {
        let is_it = |line: &str| line.starts_with('#') && anchor(line) == section;
        section.is_empty() || String::from_utf8_lossy(&content).lines().any(is_it)
    })
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for link in text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone().into()
            } else {
                Path::new(&page).with_file_name(file)
            };
            if !exists(&target, section) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_that_alerts_and_packages_name_exists() {
    let (name, mut count) = (Regex::new(r"(docs/[\w/-]+\.md)#?([\w-]*)").unwrap(), 0);
    for file in files_below(&project("deploy")) {
        for found in name.captures_iter(&std::fs::read_to_string(&file).unwrap()) {
            assert!(exists(&project(&found[1]), &found[2]), "{file}: {}", &found[0]);
            count += 1;
        }
    }
    assert!(count > 15);
}

/// This reaches the commands that no test can run, and those in the middle of a sentence.
#[test]
fn every_option_that_is_named_exists() {
    let commands = reference::commands();
    let command_line = Regex::new(r"rocemark ([a-z][^`|#;&\n]*)").unwrap();
    let option = Regex::new(r"[ `]--([a-z][a-z-]*)").unwrap();
    let has = |command: &clap::Command, name: &str| {
        command.get_arguments().any(|argument| argument.get_long() == Some(name))
    };
    let mut unknown = Vec::new();
    for (page, text) in pages().into_iter().filter(|(page, _)| !page.ends_with("CHANGELOG.md")) {
        for line in command_line.captures_iter(&text).map(|found| format!("{} ", &found[1])) {
            let named = commands.iter().rfind(|(path, _)| line.starts_with(&format!("{path} ")));
            let Some((_, command)) = named else { continue };
            let lacking = option.captures_iter(&line).filter(|found| !has(command, &found[1]));
            unknown.extend(lacking.map(|found| format!("{page}: {line}:{}", &found[0])));
        }
        for found in option.captures_iter(&text).filter(|found| found[0].starts_with('`')) {
            if !commands.iter().any(|(_, command)| has(command, &found[1])) {
                unknown.push(format!("{page}: {}", &found[0]));
            }
        }
    }
    assert!(unknown.is_empty(), "{unknown:#?}");
}

#[test]
fn every_field_and_threshold_is_described() {
    let page = |name: &str| {
        std::fs::read_to_string(project(&format!("docs/reference/{name}.md"))).unwrap()
    };
    let (output, metrics, policy) = (page("output"), page("metrics"), page("policy"));
    let records = Records::of(&format!("read {}", capture("write_loss")));
    for name in records.0.iter().flat_map(|record| record.as_object().unwrap().keys()) {
        assert!(output.contains(&format!("`{name}`")), "{name}");
    }
    for name in roce_model::Metric::of_ports().map(|metric| metric.name()) {
        assert!(metrics.contains(&format!("`{name}`")), "{name}");
    }
    let shown = blocks("toml").into_iter().find(|block| block.starts_with("[thresholds]")).unwrap();
    let shown = roce_model::policy::Policy::parse(&shown, "policy.md").unwrap().thresholds;
    assert_eq!(shown, roce_model::policy::Thresholds::default());
    for key in roce_model::policy::Thresholds::KEYS {
        assert!(policy.contains(&format!("\n{key} = ")), "{key}");
    }
}

/// With `ROCEMARK_WRITE_DOCS` set, it brings the pages up to date instead.
#[test]
fn the_reference_is_made_from_the_code() {
    let parts = rocemark::output::catalogue::parts();
    for (name, part) in parts.into_iter().chain([("commands", reference::page())]) {
        let opening = format!("<!-- {name}: made from the code -->\n");
        let (path, page) = pages().into_iter().find(|(_, page)| page.contains(&opening)).unwrap();
        let start = page.find(&opening).unwrap() + opening.len();
        let end = start + page[start..].find("<!-- end -->").unwrap();
        let made = format!("{}\n{part}\n{}", &page[..start], &page[end..]);
        if std::env::var_os("ROCEMARK_WRITE_DOCS").is_some() {
            std::fs::write(&path, &made).unwrap();
        } else {
            assert!(page == made, "{path} is stale: run this test with ROCEMARK_WRITE_DOCS=1");
        }
    }
}

#[test]
fn an_example_fails_on_any_difference_but_what_it_elides() {
    let example = Example::all_of("```console\n$ rocemark why\nFault at ...!\n...\nfix: 1.5\n```");
    let shows = |output| example[0].shows(output);
    assert!(shows("Fault at 03:00!\nfix: 1.5\n") && shows("Fault at 1!\none\n\ntwo\nfix: 1.5\n"));
    for other in [
        "Busy at 03:00!\nfix: 1.5\n",
        "Fault at\n03:00!\nfix: 1.5\n",
        "Fault at 03:00!\nfix: 125\n",
        "warning\nFault at 03:00!\nfix: 1.5\n",
        "Fault at 03:00!\nfix: 1.5\nmore\n",
    ] {
        assert!(!shows(other), "{other}");
    }
}
