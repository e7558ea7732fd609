//! What `rocemark probe --format json` has printed.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use roce_model::probe::Path;
use roce_model::timeline::{Builder, Role};

/// A record takes a few hundred bytes.
const MAX_RECORD_BYTES: usize = 1 << 16;

static START: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\{"type": ?"path""#).expect("a valid expression"));

pub fn has_paths(text: &str) -> bool {
    START.is_match(text)
}

/// clush puts a node's name before each line.
pub fn read(text: &str, builder: &mut Builder) -> Result<()> {
    let mut paths = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let Some(start) = START.find(line) else { continue };
        ensure!(
            line.len() <= MAX_RECORD_BYTES,
            "line {number} is longer than a path record can be"
        );
        let path: Path = serde_json::from_str(&line[start.start()..])
            .with_context(|| format!("line {number} is no whole path record"))?;
        paths.push(path);
    }
    let routers: BTreeSet<_> = paths.iter().flat_map(|path| &path.hops).flatten().collect();
    for address in routers {
        let router = builder.port(&address.to_string(), "")?;
        builder.role(router, Role::Switch);
    }
    builder.probed.append(&mut paths);
    Ok(())
}
