//! Chooses interfaces by name or pattern.

use anyhow::{Result, bail, ensure};
use roce_common::control::MAX_INTERFACES;
use roce_linux::netlink::link::LinkInfo;
use roce_model::policy::{is_pattern, matches, matches_any};
use roce_model::text::{printable, some_of};

use super::DatapathSettings;

/// Whether the programs can read this interface's packets.
fn is_readable(link: &LinkInfo) -> bool {
    link.is_ethernet() || link.is_raw_ip()
}

impl DatapathSettings {
    /// Whether the datapath belongs on this interface.
    pub(super) fn selects(&self, link: &LinkInfo) -> bool {
        matches_any(&self.patterns, &link.name)
            && !self.excluded.contains(&link.name)
            && is_readable(link)
    }
}

/// The interfaces that the datapath belongs on.
pub fn select<'a>(settings: &DatapathSettings, links: &'a [LinkInfo]) -> Result<Vec<&'a LinkInfo>> {
    let chosen: Vec<&LinkInfo> = links.iter().filter(|link| settings.selects(link)).collect();
    ensure!(
        chosen.len() <= MAX_INTERFACES as usize,
        "{} interfaces match, and the limit is {MAX_INTERFACES}: narrow the pattern",
        chosen.len()
    );
    Ok(chosen)
}

/// Refuses a name that selects nothing. With `may_wait`, a pattern only earns a warning.
pub fn require_matches(patterns: &[String], links: &[LinkInfo], may_wait: bool) -> Result<()> {
    for pattern in patterns {
        if links.iter().any(|link| matches(pattern, &link.name) && is_readable(link)) {
            continue;
        }
        let shown = printable(pattern);
        if links.iter().any(|link| link.name == *pattern) {
            bail!(
                "{shown} is neither Ethernet nor raw IP. For an InfiniBand port, use `rocemark nic`"
            );
        } else if may_wait && is_pattern(pattern) {
            log::warn!("no interface matches {shown} yet; waiting for one");
        } else {
            let names = some_of(links.iter().map(|link| printable(&link.name)), 40);
            bail!("there is no interface {shown}. This network namespace has: {names}");
        }
    }
    Ok(())
}

/// Pairs of chosen interfaces that the same packets pass: an upper one and one beneath it.
pub fn stacked<'a>(
    chosen: &[&'a LinkInfo],
    links: &'a [LinkInfo],
) -> Vec<(&'a LinkInfo, &'a LinkInfo)> {
    let mut pairs = Vec::new();
    for &upper in chosen {
        let mut beneath = vec![upper.index];
        let mut next = 0;
        while let Some(&index) = beneath.get(next) {
            next += 1;
            let lower = links.iter().find(|link| link.index == index).and_then(|link| link.lower);
            let members =
                links.iter().filter(|link| link.master == Some(index)).map(|link| link.index);
            let new: Vec<u32> =
                members.chain(lower).filter(|index| !beneath.contains(index)).collect();
            beneath.extend(new);
        }
        pairs.extend(
            chosen
                .iter()
                .filter(|link| beneath[1..].contains(&link.index))
                .map(|&lower| (upper, lower)),
        );
    }
    pairs
}
