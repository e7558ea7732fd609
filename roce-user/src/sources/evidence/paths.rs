//! What `rocemark probe --format json` has printed.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use roce_model::policy::Policy;
use roce_model::probe::{Path, Probed};
use roce_model::timeline::{Builder, Role};
use roce_model::{Entity, Window};

/// A record takes a few hundred bytes.
const MAX_RECORD_BYTES: usize = 1 << 16;

static START: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\{"type": ?"path""#).expect("a valid expression"));

pub fn has_paths(text: &str) -> bool {
    START.is_match(text)
}

/// Only what each direction has shown is kept. clush puts a node's name before each line.
pub fn read(text: &str, policy: &Policy, builder: &mut Builder) -> Result<()> {
    let mut directions: BTreeMap<_, Vec<Path>> = BTreeMap::new();
    for (number, line) in (1..).zip(text.lines()) {
        let Some(start) = START.find(line) else { continue };
        ensure!(
            line.len() <= MAX_RECORD_BYTES,
            "line {number} is longer than a path record can be"
        );
        let path: Path = serde_json::from_str(&line[start.start()..])
            .with_context(|| format!("line {number} is no whole path record"))?;
        directions.entry((path.src, path.dst)).or_default().push(path);
    }
    for ((src, dst), paths) in directions {
        let window = Window { probed: paths.iter().collect(), ..Window::default() };
        let findings =
            roce_diagnose::findings_of(&window, policy, |kind| !roce_diagnose::is_gap(kind));
        for entity in findings.iter().flat_map(|finding| &finding.subjects) {
            if let Entity::Node { node } = entity {
                let router = builder.port(node, "")?;
                builder.role(router, Role::Switch);
            }
        }
        builder.at_address(src)?;
        builder.at_address(dst)?;
        builder.probed.push(Probed { src, dst, findings });
    }
    Ok(())
}
