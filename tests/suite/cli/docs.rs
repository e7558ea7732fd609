//! The manual's examples run, its links lead somewhere, and its reference is complete.

use std::path::Path;
use std::time::UNIX_EPOCH;

use roce_formats::history::DEFAULT_BYTES;

use crate::support::history::{Recording, calm};
use crate::support::hosts::Tree;
use crate::support::*;

/// The path and text of each page.
fn pages() -> Vec<(String, String)> {
    let mut files = files_in(&project("docs"));
    files.retain(|file| file.ends_with(".md"));
    files.extend(["README.md", "CHANGELOG.md"].map(|file| project(file).display().to_string()));
    files.into_iter().map(|file| (file.clone(), std::fs::read_to_string(file).unwrap())).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let opening = format!("```{language}\n");
    let of_page = |(_, text): (_, String)| {
        let blocks = text.split(&opening).skip(1);
        blocks.map(|rest| rest.split_once("```").unwrap().0.to_owned()).collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(of_page).collect()
}

#[test]
fn every_policy_is_valid() {
    let (dir, policies) = (Dir::new(), blocks("toml"));
    assert!(policies.len() >= 2);
    for policy in policies {
        rocemark(&format!("render env --policy {}", dir.write("policy.toml", policy))).ok();
    }
}

#[test]
fn every_command_runs() {
    need!(root, "ip", "jq", "script", "tcpdump", "zstd");
    // With this root, not even `apply` can reach the machine's own devices.
    let (lab, tree) = (Lab::new(), Tree::new("ens1f0"));
    let prelude = format!(
        r#"set -o pipefail; cd {dir}
        sudo() {{ "$@"; }}
        rocemark() {{
            case $1 in
                top) (sleep 2; echo q) | script -qec "rocemark --root {root} $*" /dev/null ;;
                *) command rocemark --root {root} "${{@/#10s/200ms}}" ;;
            esac
        }}"#,
        dir = lab.dir.path(""),
        root = tree.root()
    );
    sh(&format!(
        "{prelude}
        ip link add ens1f0 up type veth peer name other
        ip link add mlx5_0 up type veth peer name sniffed
        mkdir snapshots; touch policy.toml; ln -s /bin/true checkpoint
        rocemark demo --save node1.pcap; zstd node1.pcap -o node2.pcap.zst
        rocemark render sonic --port Ethernet0 > config_db.json
        rocemark render openshift > roce.yaml"
    ));
    let mut night = Recording::new(&tree.0.path("var/lib/rocemark/history.db"), DEFAULT_BYTES, 1);
    night.now.wall = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - 60.0;
    night.second(|_| calm(1000));
    night.close();
    let scripts = blocks("sh").concat();
    let is_ours = |line: &&str| {
        line.split(' ').find(|word| *word != "sudo" && !word.contains('=')) == Some("rocemark")
    };
    let commands: Vec<&str> = scripts.lines().filter(is_ours).collect();
    assert!(commands.len() > 30);
    for command in commands {
        let ran = Ran::of(tool("bash -c").arg(format!("{prelude}\n{command}")));
        let is_a_verdict = ran.code == Some(1) && command.contains("rocemark check");
        // The guest runs those, as it has the module.
        let lacks_module =
            command.contains("rocemark attach") && ran.err.contains("ib_uverbs is not");
        assert!(ran.code == Some(0) || is_a_verdict || lacks_module, "{command}: {ran:?}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for (page, text) in pages() {
        for link in text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone().into()
            } else {
                Path::new(&page).with_file_name(file)
            };
            let content = std::fs::read(&target).unwrap_or_else(|_| panic!("{page}: {link}"));
            let has_section = String::from_utf8_lossy(&content)
                .lines()
                .any(|line| line.starts_with('#') && anchor(line) == section);
            assert!(section.is_empty() || has_section, "{page}: {link}");
        }
    }
}

#[test]
fn every_field_and_threshold_is_described() {
    let page = |name: &str| std::fs::read_to_string(project(&format!("docs/{name}.md"))).unwrap();
    let (output, findings) = (page("output"), page("findings"));
    let records = Records::of(&format!("read {}", capture("write_loss")));
    let fields = records.0.iter().flat_map(|record| record.as_object().unwrap().keys());
    let counters = roce_model::Metric::of_ports().map(|metric| metric.name());
    for name in fields.map(String::as_str).chain(counters) {
        assert!(output.contains(&format!("`{name}`")), "{name}");
    }
    let shown = blocks("toml").into_iter().find(|block| block.starts_with("[thresholds]")).unwrap();
    let shown = roce_model::policy::Policy::parse(&shown, "findings.md").unwrap().thresholds;
    assert_eq!(shown, roce_model::policy::Thresholds::default());
    for key in roce_model::policy::Thresholds::KEYS {
        assert!(findings.contains(&format!("\n{key} = ")), "{key}");
    }
}

/// With `ROCEMARK_WRITE_DOCS` set, it brings the page up to date instead.
#[test]
fn the_findings_page_is_made_from_the_catalogue() {
    let path = project("docs/findings.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let mut made = page.clone();
    for (name, table) in rocemark::output::catalogue::tables() {
        let opening = format!("<!-- {name}: made from the code -->\n");
        let start = made.find(&opening).unwrap() + opening.len();
        let end = start + made[start..].find("<!-- end -->").unwrap();
        made.replace_range(start..end, &format!("\n{table}\n"));
    }
    if std::env::var_os("ROCEMARK_WRITE_DOCS").is_some() {
        std::fs::write(&path, &made).unwrap();
        return;
    }
    assert!(page == made, "run this test with ROCEMARK_WRITE_DOCS=1");
}
