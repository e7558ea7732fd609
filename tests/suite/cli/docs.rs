//! The manual's links lead somewhere, and its reference is complete.

use std::path::Path;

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
